// Links, images and downloads: every way in which stored content can reach outside the page.
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { oneLine } from "../model/display.js";

const parse = (url: string): URL | undefined => (URL.canParse(url) ? new URL(url) : undefined);

interface LinkProps {
  url: string;
  /** The text to show if the address is not http, https or mailto. */
  otherwise: string;
  children: ComponentChildren;
}

export function Link({ url, otherwise, children }: LinkProps): VNode {
  const address = parse(url);
  if (!address || !["http:", "https:", "mailto:"].includes(address.protocol)) return <span>{otherwise}</span>;
  return (
    <a href={address.href} title={address.href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

/** Shows a data URL at once. A remote image is fetched only when the user asks. */
export function Image({ url, name }: { url: string; name: string }): VNode {
  const [allowed, setAllowed] = useState<string>();
  const [broken, setBroken] = useState<string>();
  const inline = url.startsWith("data:image/");
  if (broken !== url && (inline || allowed === url)) {
    return (
      <img src={url} alt={name || "Image"} referrerpolicy="no-referrer" onError={() => setBroken(url)} />
    );
  }
  const address = inline ? undefined : parse(url);
  return (
    <Attachment name={name || "Image"} url={inline ? undefined : url}>
      {broken === url && <span class="muted">could not be shown</span>}
      {broken !== url && address?.protocol === "https:" && (
        <button type="button" onClick={() => setAllowed(url)}>
          Load from {address.host}
        </button>
      )}
    </Attachment>
  );
}

export function Attachment(props: { name: string; url?: string; children?: ComponentChildren }): VNode {
  const { name, url } = props;
  return (
    <span class="attachment">
      <span>{name}</span>
      {url && (
        <Link url={url} otherwise={oneLine(url)}>
          {oneLine(url)}
        </Link>
      )}
      {props.children}
    </span>
  );
}

export function download(filename: string, content: BlobPart[]): void {
  // Never use the stored media type: an HTML blob would run in this page's origin.
  const url = URL.createObjectURL(new Blob(content, { type: "application/octet-stream" }));
  downloadFrom(url, filename);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export function downloadFrom(url: string, filename = ""): void {
  Object.assign(document.createElement("a"), { href: url, download: filename }).click();
}
