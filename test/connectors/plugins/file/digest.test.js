import t from 'tap';
import { ReadDigest } from '../../../../dist/src/connectors/plugins/file/digest.js';

const MIB = 1024 * 1024;

t.test(
  'appends to a large file do not each make it be read again, and a change is found',
  async (t) => {
    const content = Buffer.alloc(17 * MIB, 'x');
    let [size, readBytes] = [16 * MIB, 0];
    const bytes = {
      readAt(offset, length) {
        readBytes += length;
        return Promise.resolve(content.subarray(offset, offset + length));
      },
    };
    const stats = () => ({ size: BigInt(size), mtimeNs: BigInt(size), ctimeNs: 0n, ctimeMs: 0n });
    const digest = new ReadDigest(bytes, 0, stats());
    digest.add(content.subarray(0, size));
    const append = () => {
      size += 10;
      const holds = digest.isIntact(stats(), false);
      digest.add(content.subarray(size - 10, size));
      return holds;
    };
    for (let count = 0; count < 1000; count++) if (!(await append())) t.fail('nothing has changed');
    t.ok(readBytes < 20 * size, `${readBytes / size} passes for 1,000 appends`);

    content[MIB] = 0;
    size += 10;
    t.equal(await digest.isIntact(stats(), true), false);
  },
);
