import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Numbers from 0 to 1 that a seed decides. */
export function seeded(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}

/** A TCP proxy on loopback that breaks connections in the ways that networks do. */
export async function startProxy(targetUrl) {
  const links = new Set();
  let nextBudget = () => Number.POSITIVE_INFINITY;

  const server = createServer({ noDelay: true }, (client) => {
    if (proxy.refusing) return client.resetAndDestroy();
    const upstream = connect({ host: "127.0.0.1", port: Number(new URL(targetUrl).port), noDelay: true });
    const link = {
      budget: nextBudget(),
      deaf: proxy.deaf,
      cut() {
        links.delete(link);
        client.destroy();
        upstream.destroy();
      },
    };
    links.add(link);
    proxy.connections++;
    const relay = (from, to, isAnswer) => {
      from.on("error", link.cut).on("close", () => to.end());
      from.on("data", (chunk) => {
        if (isAnswer && link.deaf) return;
        if (isAnswer) proxy.answerBytes += chunk.length;
        to.write(chunk.subarray(0, Math.min(link.budget, chunk.length)));
        link.budget -= chunk.length;
        if (link.budget > 0) return;
        proxy.cuts++;
        link.cut();
      });
    };
    relay(client, upstream, false);
    relay(upstream, client, true);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const proxy = {
    url: `http://127.0.0.1:${server.address().port}`,
    connections: 0,
    cuts: 0,
    answerBytes: 0,
    /** Whether new connections are turned away. */
    refusing: false,
    /** Whether new connections carry no answers. */
    deaf: false,
    cut() {
      for (const link of links) link.cut();
    },
    /** The open connections still carry requests, but no answers. */
    deafen() {
      for (const link of links) link.deaf = true;
    },
    /** Each new connection is cut, wherever it is, after `least` to `most` bytes. */
    cutAtRandom(seed, least, most) {
      const random = seeded(seed);
      nextBudget = () => Math.floor(least + random() * (most - least));
    },
    async close() {
      proxy.cut();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return proxy;
}
