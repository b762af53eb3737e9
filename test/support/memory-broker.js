import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';

/** A broker whose answers a test can change. As in Kafka, each write's commit takes an offset. */
export function memoryBroker() {
  const topics = new Map();
  const logOf = ({ topic, partition }) => topics.get(topic.name).logs[partition];
  return {
    topics,
    capabilities: { fences: false, trims: true },
    async openTopic(_tenant, name, partitions) {
      const isAttached = topics.has(name);
      const empty = () => ({ records: [], firstOffset: 0, endOffset: 0 });
      if (!isAttached)
        topics.set(name, { id: randomUUID(), logs: Array.from({ length: partitions }, empty) });
      const { id, logs } = topics.get(name);
      return { name, id, isAttached, partitions: logs.length };
    },
    async deleteTopic({ name, id }) {
      if (topics.get(name)?.id === id) topics.delete(name);
    },
    claim: async () => ({ writer: '', recordBytesMax: 2000, needsKeys: false }),
    async append(place, _writer, records) {
      const log = logOf(place);
      const placed = records.map((record) => ({ ...record, offset: log.endOffset++ }));
      log.records.push(...placed);
      log.endOffset += 1;
      return { offsets: placed.map(({ offset }) => offset), aloneFrom: placed[0].offset };
    },
    async extent(place) {
      const { firstOffset, endOffset } = logOf(place);
      return { firstOffset, endOffset };
    },
    async watch(place) {
      await sleep(20);
      return logOf(place).endOffset;
    },
    async read(place, offset) {
      const { records, firstOffset, endOffset } = logOf(place);
      if (offset < firstOffset) return { records: [], nextOffset: offset, firstOffset };
      const wanted = records.filter((record) => record.offset >= offset);
      return { records: wanted, nextOffset: endOffset, firstOffset };
    },
    seek: async (place, timeMs) =>
      logOf(place).records.find((record) => record.timeMs >= timeMs) ?? null,
    async trim(place, firstOffset) {
      const log = logOf(place);
      log.records = log.records.filter(({ offset }) => offset >= firstOffset);
      log.firstOffset = firstOffset;
    },
    async close() {},
  };
}
