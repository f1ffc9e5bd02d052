import { toJsonString } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import {
  type ApiKey,
  ApiKeySchema,
  CreateKeyResponseSchema,
  KeyRole,
  type Turnstore,
} from "../../client/node.js";
import { pages } from "../../common/pages.js";
import { type Io, print, printJson, printNote, screenOf } from "../terminal.js";
import { formatRelativeTime } from "../view/format.js";
import { type Column, renderTable } from "../view/table.js";

interface KeyOptions {
  role?: string;
  tenant?: string;
  name?: string;
  ttl?: number;
  json?: boolean;
}

const columns: Column<ApiKey>[] = [
  { heading: "ID", cell: (key) => key.id, style: "cyan" },
  { heading: "TENANT", cell: (key) => key.tenant },
  { heading: "ROLE", cell: (key) => KeyRole[key.role]?.toLowerCase() ?? "" },
  { heading: "NAME", cell: (key) => key.name, shrinksTo: 12 },
  {
    heading: "CREATED",
    cell: (key) => (key.createTime ? formatRelativeTime(key.createTime) : ""),
    optional: true,
  },
  { heading: "EXPIRES", cell: (key) => (key.expireTime ? formatRelativeTime(key.expireTime) : "") },
];

export async function createKey(client: Turnstore, options: KeyOptions, io: Io): Promise<void> {
  const { tenant, name, role = "", ttl } = options;
  const request = {
    tenant,
    name,
    role: KeyRole[role.toUpperCase() as keyof typeof KeyRole],
    ttl: ttl === undefined ? undefined : durationFromMs(ttl),
  };
  const made = await client.admin.createKey(request);
  if (options.json) return printJson(io.stdout, toJsonString(CreateKeyResponseSchema, made));
  await print(io.stdout, `${made.token}\n`);
  printNote(
    io,
    `Made the ${role} key ${made.key?.id} for tenant ${made.key?.tenant}. Its token is shown only now.`,
  );
}

export async function listKeys(client: Turnstore, { tenant, json }: KeyOptions, io: Io): Promise<void> {
  const keys: ApiKey[] = [];
  for await (const page of pages((pageToken) =>
    client.admin.listKeys({ tenant, pageToken, pageSize: 1000 }),
  )) {
    keys.push(...page.keys);
    for (const id of page.damagedIds) printNote(io, `${id}: damaged, and lets nobody in; revoke it`);
  }
  if (json) for (const key of keys) await printJson(io.stdout, toJsonString(ApiKeySchema, key));
  else if (keys.length > 0) await print(io.stdout, renderTable(columns, keys, screenOf(io)));
  else printNote(io, "No keys yet. Make one with `turnstore keys create --role write`.");
}

export async function revokeKey(client: Turnstore, idOrToken: string, io: Io): Promise<void> {
  const keyId = idOrToken.split("_")[1] ?? idOrToken;
  await client.admin.revokeKey({ keyId });
  printNote(io, `Revoked ${keyId}.`);
}
