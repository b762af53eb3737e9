/** The requests that we make, by the numbers of RocketMQ's `RequestCode`. */
export const REQUEST = {
  pull: 11,
  createTopic: 17,
  brokerConfig: 26,
  endOffset: 30,
  firstOffset: 31,
  route: 105,
  brokers: 106,
  topicStats: 202,
  deleteTopic: 215,
  deleteRoute: 216,
  sendBatch: 320,
  topicConfig: 351,
} as const;

/** The answers that we tell apart, by the numbers of its `ResponseCode`. */
export const RESPONSE = {
  ok: 0,
  systemError: 1,
  busy: 2,
  notSupported: 3,
  noPermission: 16,
  noSuchTopic: 17,
  nothingNew: 19,
  nothingThere: 20,
  offsetMoved: 21,
} as const;

/** What is wrong with a write that the broker has taken, but not made durable. */
export const NOT_DURABLE: Partial<Record<number, string>> = {
  10: 'FLUSH_DISK_TIMEOUT',
  11: 'SLAVE_NOT_AVAILABLE',
  12: 'FLUSH_SLAVE_TIMEOUT',
};
