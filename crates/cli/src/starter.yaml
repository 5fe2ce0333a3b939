# Greenroom reloads this file when it changes. `greenroom check` validates it.

listen: 127.0.0.1:7330

# Serve the servers of an MCP client's own file as well.
# include: [~/.cursor/mcp.json]

mcpServers:
  # A small server that comes with Greenroom. Remove it once you have your own.
  sample:
    command: greenroom
    args: [sample-server]

  # A server that the gateway starts and keeps running.
  # files:
  #   command: npx
  #   args: [-y, "@modelcontextprotocol/server-filesystem", ~/Documents]

  # A remote server, with its token taken from the environment.
  # search:
  #   url: https://search.example.com/mcp
  #   headers: {Authorization: "Bearer ${SEARCH_TOKEN}"}

  # A server on a user's own machine, who brings it with `greenroom attach --name laptop -- COMMAND`.
  # laptop:
  #   tunnel: {user: alice}

# A group says which servers and tools its members may use, and how often.
groups:
  team:
    mcpServers: ["*"]
    # denyTools: ["files/write_*"]
    # limits: {requestsPerMinute: 600}

# Until there are users, the only key is in admin.key, in the data directory.
# `greenroom key --user alice --group team` prints a new key, and an entry to paste here.
users:
