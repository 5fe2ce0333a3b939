// This is preloaded into server-everything, which would otherwise listen on every interface and not
// say which port it got.

import { type AddressInfo, Server } from "node:net";

const listen = Server.prototype.listen;

Server.prototype.listen = function (this: Server, port: unknown) {
  this.once("listening", () => console.log(`127.0.0.1:${(this.address() as AddressInfo).port}`));
  return listen.call(this, { host: "127.0.0.1", port: Number(port) });
};
