// Lists the checks that have no meaning when the server behind the gateway is of the other era.
// Each must fail, and every other check of its scenario must pass.

import { LEGACY, MODERN, type Revision } from "../clients/client.ts";

/** An exemption from the conformance suite's checks. */
export interface Exception {
  checks: string[];
  reason: string;
}

/** Holds the exemptions by the client's revision, then by scenario. */
export const ACROSS_ERAS: Record<Revision, Record<string, Exception>> = {
  [LEGACY]: {},
  [MODERN]: {
    "input-required-result-basic-elicitation": {
      checks: ["sep-2322-elicitation-incomplete"],
      reason: "it expects the key `user_name`, and a legacy server's question has no key",
    },
    "input-required-result-multiple-input-requests": {
      checks: ["sep-2322-multiple-inputs-incomplete"],
      reason: "it expects three questions in one result, and a legacy server sends each on its own",
    },
    "input-required-result-ignore-extra-params": {
      checks: ["sep-2322-ignore-unexpected-params"],
      reason: "it answers in its first request, and a legacy server takes no answer before it has asked",
    },
  },
};
