import fc from 'fast-check';
import t from 'tap';
import { encodeFrame, FrameReader } from '../../../dist/src/ingress/eventmesh/tcp/codec.js';
import { frameBytes, userAgent } from './support.js';

const FRAMES = [
  [{ cmd: 'HELLO_REQUEST', seq: '1' }, JSON.stringify(userAgent({ path: '}}}}}}' }))],
  [{ cmd: 'HEARTBEAT_REQUEST', seq: '2' }, ''],
  [{ cmd: 'ASYNC_MESSAGE_TO_SERVER', seq: '3' }, '{"topic":"t","body":"EventMesh0000 é😀"}'],
  [{ cmd: 'LISTEN_REQUEST', seq: '4' }, 'null'],
];
const streamOf = (overhead) => Buffer.concat(FRAMES.map((frame) => frameBytes(...frame, overhead)));

/** The bodies are looked at only at the end, which shows that later bytes did not overwrite them. */
function readAll(chunks) {
  const reader = new FrameReader();
  const frames = [];
  let failure;
  try {
    for (const chunk of chunks) for (const frame of reader.read(chunk)) frames.push(frame);
  } catch (error) {
    if (error.code !== 'INVALID_REQUEST') throw error;
    failure = error.message;
  }
  return {
    frames: frames.map(({ header, body }) => [header, String(body)]),
    format: reader.lengthFormat,
    failure,
  };
}

const byteByByte = (bytes) => Array.from(bytes, (byte) => Buffer.of(byte));

for (const [format, overhead] of [
  ['current', 13],
  ['early', 8],
]) {
  t.test(`${format} lengths: frames read the same however they are cut`, async (t) => {
    const bytes = streamOf(overhead);
    const expected = { frames: FRAMES, format, failure: undefined };
    t.strictSame(readAll([bytes]), expected, 'all in one packet');
    t.strictSame(readAll(byteByByte(bytes)), expected, 'a byte at a time');
    const cuts = Array.from(bytes, (_, at) => readAll([bytes.subarray(0, at), bytes.subarray(at)]));
    t.strictSame(
      cuts,
      cuts.map(() => expected),
      'cut at each byte',
    );
  });
}

t.test('a frame is written in the format that is asked for', async (t) => {
  const header = '{"properties":{},"cmd":"X","code":0,"seq":"1","command":"X"}';
  const bytesOf = (format) =>
    encodeFrame(format, { cmd: 'X', code: 0, seq: '1' }, 'é').toString('latin1');
  t.equal(bytesOf('current'), `EventMesh0000\0\0\0\x4b\0\0\0\x3c${header}\xc3\xa9`);
  t.equal(bytesOf('early'), `EventMesh0000\0\0\0\x46\0\0\0\x3c${header}\xc3\xa9`);
});

t.test('a bad prefix is refused as soon as it shows', async (t) => {
  const hello = frameBytes(...FRAMES[0]);
  const failureOf = (...texts) => readAll(texts.map((text) => Buffer.from(text, 'latin1'))).failure;
  t.match(failureOf('G'), /must start with EventMesh0000/);
  t.match(failureOf('EventMesh0001'), /must start with/);
  t.match(failureOf('EventMesh0000\0\x01\0\x01'), /longer than 65536 bytes/, 'a first frame');
  t.match(failureOf(hello, 'EventMesh0000\0\x40\0\x01'), /longer than 4194304 bytes/);
  t.match(failureOf(hello, 'EventMesh0000\xff\xff\xff\xff'), /longer than 4194304 bytes/);
  t.match(failureOf(hello, 'EventMesh0000\0\0\0\x20\0\0\0\x14'), /header is longer/);
  t.match(failureOf(hello, 'EventMesh0000\0\0\0\0\0\0\0\0'), /header is longer/);
});

t.test('a length that is promised takes no memory', async (t) => {
  const bytes = Buffer.concat([
    frameBytes(...FRAMES[0]),
    Buffer.from('EventMesh0000\0\x40\0\0\0\0\0\x02{'),
  ]);
  const before = process.memoryUsage().arrayBuffers;
  const readers = Array.from({ length: 100 }, () => new FrameReader());
  for (const reader of readers)
    for (const chunk of [bytes, Buffer.from('}')]) Array.from(reader.read(chunk));
  t.ok(
    process.memoryUsage().arrayBuffers - before < 4 * 1024 * 1024,
    `for ${readers.length} promises of 4 MiB`,
  );
});

t.test('mutated bytes give frames or a clear error, the same however they are cut', async (t) => {
  const mutation = fc.tuple(fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 3 }));
  const outcomes = new Set();
  const property = fc.property(
    fc.constantFrom(13, 8),
    fc.array(mutation, { minLength: 1, maxLength: 4 }),
    fc.nat(),
    (overhead, mutations, cut) => {
      let bytes = streamOf(overhead);
      for (const [place, removed, added] of mutations) {
        const at = place % bytes.length;
        bytes = Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + removed)]);
      }
      const whole = readAll([bytes]);
      outcomes.add(whole.failure?.slice(0, 20) ?? whole.frames.length);
      const at = cut % bytes.length;
      return [byteByByte(bytes), [bytes.subarray(0, at), bytes.subarray(at)]].every(
        (chunks) => JSON.stringify(readAll(chunks)) === JSON.stringify(whole),
      );
    },
  );
  t.doesNotThrow(() => fc.assert(property, { seed: 10, numRuns: 2000 }));
  t.ok(
    outcomes.has(4) && outcomes.size > 5,
    'the mutations reach frames that are whole, and several faults',
  );
});
