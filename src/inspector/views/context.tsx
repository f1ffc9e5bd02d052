import { toJsonString } from "@bufbuild/protobuf";
import type { VNode } from "preact";
import { GetContextRequestSchema } from "../../client/index.js";
import { connection } from "../model/connection.js";
import { contextRequest, defaultChoices } from "../model/context-request.js";
import { plural } from "../model/display.js";
import { Code } from "../ui/code.js";
import { Collapsible } from "../ui/collapsible.js";
import { useRead, useRemembered } from "../ui/hooks.js";
import { ErrorBanner, Loading } from "../ui/notice.js";
import { Page } from "../ui/page.js";
import { ContextOptions } from "./context-options.js";
import { Notes } from "./notes.js";
import type { ViewProps } from "./view-props.js";

export function ContextView(props: ViewProps): VNode {
  const { live, conversation, place, chain } = props;
  const { id, uid, version } = conversation;
  const [choices, setChoices] = useRemembered(`context ${uid}`, defaultChoices);
  const request = contextRequest(id, chain.leafId === live.headId ? "" : chain.leafId, choices);
  const { value, error } = useRead(
    (signal) => connection.client.getContext(request, { signal }),
    [choices, place.message],
    [chain.leafId, version],
  );
  return (
    <Page>
      <h2>What the model would see</h2>
      <ContextOptions {...props} choices={choices} setChoices={setChoices} />
      <Collapsible name="context request" label="GetContext request">
        <Code text={toJsonString(GetContextRequestSchema, request)} />
      </Collapsible>
      <ErrorBanner error={error} />
      {value ? (
        <>
          <p role="status">
            <b>{plural(value.tokenCount, "token")}</b>
            {value.notes.length === 0 && <span class="muted"> · nothing left out or changed</span>}
          </p>
          <Notes id={id} notes={value.notes} />
          <Code text={value.json} />
        </>
      ) : (
        !error && <Loading />
      )}
    </Page>
  );
}
