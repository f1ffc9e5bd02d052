import { execFileSync } from "node:child_process";
import { projectRoot } from "./process.js";

/** The processes that tests start run dist/, so it is rebuilt first if the source is newer. */
export function setup() {
  execFileSync(process.execPath, [`${projectRoot}scripts/ready.mjs`, "--build"], { stdio: "inherit" });
}
