import { ServerClock } from "./clock.js";
import type { Driver, ServerCapability } from "./driver.js";
import { type Channel, Hints } from "./hints.js";

/** What the drivers of database servers share: the server's clock, and change hints. */
export async function startRemote(
  channel: Channel,
  askTime: () => Promise<number>,
): Promise<ServerCapability & Pick<Driver, "disconnect">> {
  const hints = new Hints(channel);
  const clock = new ServerClock(askTime);
  await clock.start();
  return {
    notify: (key) => hints.notify(key),
    listen: (onHint) => hints.listen(onHint),
    now: () => clock.now(),
    disconnect() {
      clock.stop();
      return hints.close();
    },
  };
}
