/**
 * What the users of a mesh saw, as plain data. All times come from `now`, so they compare exactly.
 * A time that never came is Infinity.
 *
 * @typedef {object} History
 * @property {{groups: string[], ackTimeoutMs: number, maxAttempts: number}} policy
 * @property {object} [policy.limited] A further `group` and its options. It gets the events with a `tenant`.
 * @property {Publish[]} publishes
 * @property {Holder[]} holders
 * @property {Receipt[]} receipts In the order of their arrival.
 * @property {Fault[]} faults In order, each noted just before it is caused.
 * @property {{atMs: number, cause: string}[]} refusals Each failed try of a publish, ack or nack.
 *
 * @typedef {object} Fault
 * @property {string} name
 * @property {number} atMs
 * @property {boolean} [isSilent] The mesh can learn of it only by waiting.
 * @property {{urls: string[], untilMs: number}} [isolation] Nodes that may be taken for dead.
 *
 * @typedef {object} Publish From the first try to the confirmation. An event may have several.
 * @property {string} id
 * @property {string} key
 * @property {string} text
 * @property {number} startMs
 * @property {number} confirmedMs
 * @property {number} [partition] A batch is confirmed without places.
 * @property {number} [offset]
 * @property {boolean} [isAimed] Sent to a frozen node on purpose, so its wait is no pause.
 *
 * @typedef {object} Holder One poll or one connection.
 * @property {string} group
 * @property {boolean} isConnection
 * @property {string} url
 * @property {number} beganMs
 * @property {number} droppedMs When a connection was found closed.
 *
 * @typedef {object} Receipt
 * @property {number} holder A place in `holders`.
 * @property {number} atMs
 * @property {string} id
 * @property {string} text
 * @property {number} partition
 * @property {number} offset
 * @property {number} attempt
 * @property {{kind: 'ack' | 'nack' | 'release', startMs: number, confirmedMs: number}} [settlement]
 *
 * @typedef {object} Outcome What the mesh holds at the end.
 * @property {{id: string, text: string, partition: number, offset: number}[]} log
 * @property {{id: string, group: string}[]} deadLetters
 * @property {object[]} [tasks] The arguments of `checkTasks`, if the load had tasks.
 * @property {object} [later] What `checkLater` takes, if the load had delayed events.
 * @property {object} [deduped] The same for `checkDedupe`.
 * @property {object} [followUps] The same for `checkFollowUps`.
 */

export const now = () => performance.now();

/** @returns {History} */
export function emptyHistory(policy) {
  return { policy, publishes: [], holders: [], receipts: [], faults: [], refusals: [] };
}
