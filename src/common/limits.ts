const KiB = 1024;
const MiB = 1024 * KiB;

/** The contract's fixed limits. Sizes are in UTF-8 or encoded bytes. */
export const limits = {
  idBytes: 256,
  requestBytes: 32 * MiB,
  /** A request on the wire. Long base64 counts towards `requestBytes` as the bytes that it stands for. */
  encodedRequestBytes: 43 * MiB,
  messageBytes: 32 * MiB,
  attachmentBytes: 512 * MiB,
  /** Larger inline media is stored as an attachment. */
  inlineMediaBytes: 64 * KiB,
  messagesPerRequest: 10_000,
  partsPerMessage: 10_000,
  deltasPerRequest: 10_000,
  changesPerRequest: 1_000,
  documentsPerRequest: 1_000,
  documentsDeletedByPrefix: 10_000,
  documentKeyBytes: KiB,
  documentMetadataBytes: 8 * KiB,
  jsonDepth: 128,
  metadataBytes: 64 * KiB,
  stateBytes: 2 * MiB,
  entriesPerStateList: 10_000,
  /** Stock gRPC clients accept 4 MiB. */
  pageBytes: 3 * MiB,
  chainsPerBatch: 32,
  batchedPageBytes: 64 * KiB,
  titleBytes: 4 * KiB,
  summaryBytes: 512 * KiB,
  providerFieldsBytes: MiB,
  tags: 64,
  labels: 32,
  labelBytes: KiB,
  modelsInTotals: 100,
  modelsInReport: 256,
  assistantsPerSession: 1_000,
  liveRepliesPerConversation: 64,
  partsPerLiveReply: 4_096,
  pinnedMessages: 100,
  openCallsListed: 1_000,
} as const;
