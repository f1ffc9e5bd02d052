// OpenTelemetry's variables that name a choice, read by its specification's rules. This module loads no SDK.
import type { Log } from "./log.js";

/** Letter case does not matter, and an empty variable is unset. */
export const wordIn = (variable: string): string | undefined =>
  process.env[variable]?.trim().toLowerCase() || undefined;

/** The known names in a variable's list. Any other gets a warning, and is ignored. */
export function namesIn(variable: string, known: readonly string[], log: Log): string[] {
  const names = wordIn(variable)?.match(/[^\s,]+/g) ?? [];
  for (const name of names.filter((name) => !known.includes(name)))
    log("warn", `${variable}: ${JSON.stringify(name)} is ignored, as it is not one of ${known.join(", ")}`);
  return names.filter((name) => known.includes(name));
}

export function wantsTraces(log: Log): boolean {
  if (wordIn("OTEL_SDK_DISABLED") === "true") return false;
  const exporters = namesIn("OTEL_TRACES_EXPORTER", ["otlp", "none"], log);
  if (exporters.length > 0) return exporters.includes("otlp");
  return Boolean(wordIn("OTEL_EXPORTER_OTLP_ENDPOINT") ?? wordIn("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
}
