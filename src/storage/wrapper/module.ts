import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Keyv, KeyvStoreAdapter } from "keyv";
import { reasonOf } from "../driver.js";

type Adapter = KeyvStoreAdapter | Keyv;

/**
 * Loads `module:SPECIFIER[#ARGUMENT]`. The default export is an adapter or a Keyv, or a class or function that
 * makes one from the argument, which is JSON if it begins with a brace and otherwise a string.
 */
export async function loadAdapter(target: string): Promise<Adapter> {
  const [, specifier = "", text] = /^module:([^#]*)(?:#(.*))?$/s.exec(target) ?? [];
  try {
    const argument = parseArgument(text);
    const exported = await importDefault(specifier);
    const adapter: unknown =
      typeof exported !== "function"
        ? exported
        : exported.prototype?.get
          ? Reflect.construct(exported, [argument])
          : await exported(argument);
    if (typeof adapter !== "object" || !adapter) throw new Error("its default export is not a keyv adapter");
    return adapter as Adapter;
  } catch (error) {
    throw new Error(reasonOf(`Cannot load the store module "${specifier}": ${reasonOf(error)}`), {
      cause: error,
    });
  }
}

function parseArgument(text: string | undefined): unknown {
  try {
    return text?.startsWith("{") ? JSON.parse(text) : text;
  } catch {
    // The parser's message quotes the text, which may hold a password.
    throw new Error("its argument begins with a brace but is not JSON");
  }
}

async function importDefault(specifier: string): Promise<unknown> {
  const { default: exported } = await import(locate(specifier));
  // CommonJS that was compiled from ES modules keeps its default one level down.
  return exported?.default ?? exported;
}

/** The working folder's files and packages come first, then the packages installed beside Turnstore. */
function locate(specifier: string): string {
  try {
    return pathToFileURL(createRequire(join(process.cwd(), "index.js")).resolve(specifier)).href;
  } catch {
    return specifier.startsWith(".") ? pathToFileURL(specifier).href : specifier;
  }
}
