import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Media } from "../../client/index.js";
import { base64Encode } from "../../common/base64.js";
import { alreadySigned, signFile } from "../model/attachments.js";
import { bytes } from "../model/display.js";
import { Attachment, download, downloadFrom, Image } from "../ui/external.js";
import { useAction, useRead, useSeen } from "../ui/hooks.js";
import { ErrorBanner } from "../ui/notice.js";

const isImage = (mediaType: string) => /^image(\/[\w.+*-]+)?$/.test(mediaType);
/** A larger image loads only on request. */
const largestImageShown = 20_000_000;

export function MediaFile({ media }: { media: Media }): VNode {
  const { source, mediaType, filename } = media;
  const name = filename || mediaType;
  const url = useMemo(() => {
    if (source.case === "url") return source.value;
    const isInline = source.case === "data" && isImage(mediaType);
    return isInline ? `data:${mediaType};base64,${base64Encode(source.value)}` : "";
  }, [media]);
  if (source.case === "attachmentId") {
    return <StoredFile key={source.value} attachmentId={source.value} {...media} />;
  }
  // Providers often give an image's address without its type.
  if (url && (isImage(mediaType) || !mediaType)) {
    return (
      <p>
        <Image url={url} name={name} />
      </p>
    );
  }
  return (
    <p>
      <Attachment name={name || "File"} url={url}>
        {source.case === "fileId" && <code>{source.value}</code>}
        {source.case === "data" && (
          <>
            <span class="muted">{bytes(source.value.length)}</span>
            <button type="button" onClick={() => download(filename || "file", [source.value.slice()])}>
              Download
            </button>
          </>
        )}
      </Attachment>
    </p>
  );
}

interface StoredFileProps {
  attachmentId: string;
  sizeBytes: number;
  /** Default: the attachment's own. */
  mediaType?: string;
  filename?: string;
}

/** An attachment. Nothing of it is fetched until it is in view, and then only an image is fetched whole. */
export function StoredFile({ attachmentId, sizeBytes, ...given }: StoredFileProps): VNode {
  const [ref, seen] = useSeen<HTMLDivElement>();
  const [asked, setAsked] = useState(false);
  const [broken, setBroken] = useState(false);
  const [renewals, setRenewals] = useState(0);
  const { value: file = alreadySigned(attachmentId), error } = useRead(
    async (signal) => alreadySigned(attachmentId) ?? (seen ? signFile(attachmentId, signal) : undefined),
    [seen, renewals],
  );
  const mediaType = given.mediaType || file?.attachment?.mediaType || "";
  const { filename } = given;
  // Signed anew, since the page may have been open for longer than a URL lasts.
  const [save, saveError] = useAction(
    async () => downloadFrom((await signFile(attachmentId)).url, filename),
    [],
  );

  const waits = isImage(mediaType) && sizeBytes > largestImageShown && !asked;
  // A player or a large image may be started after its URL has expired.
  const onError = () => (file === alreadySigned(attachmentId) ? setBroken(true) : setRenewals(renewals + 1));
  const source = file && !broken && !waits && { src: file.url, onError };
  const Player = /^(audio|video)\//.exec(mediaType)?.[1] as "audio" | undefined;
  return (
    <div class="stored-file column" ref={ref}>
      {source && isImage(mediaType) && <img alt={filename || "Image"} {...source} />}
      {source && Player && <Player controls preload="metadata" aria-label={filename} {...source} />}
      <Attachment name={filename || mediaType || "File"}>
        <span class="muted">{bytes(sizeBytes)}</span>
        {broken && <span class="muted">could not be shown</span>}
        {waits && (
          <button type="button" onClick={() => setAsked(true)}>
            Show
          </button>
        )}
        <button type="button" onClick={save}>
          Download
        </button>
      </Attachment>
      <ErrorBanner error={error ?? saveError} />
    </div>
  );
}
