-- Sends requests in rotation, checks every reply, and ends with a line of JSON.
-- Arguments: a file of requests, each ended by a zero byte; a text that every reply must hold; its least size.
-- luacheck: globals setup init request response done wrong first_wrong

local threads, requests, sent = {}, {}, 0
local expected, least_bytes

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for each in file:read("*a"):gmatch("%Z+") do
    table.insert(requests, each)
  end
  file:close()
  expected, least_bytes, wrong = args[2], tonumber(args[3]), 0
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, _, body)
  if status ~= 200 or #body < least_bytes or not body:find(expected, 1, true) then
    wrong = wrong + 1
    first_wrong = first_wrong or (status .. " " .. body:sub(1, 1000))
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("wrong")
    print(thread:get("first_wrong") or "")
  end
  print(string.format(
    '{"replies":%d,"failed":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}',
    summary.requests, failed, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3
  ))
end
