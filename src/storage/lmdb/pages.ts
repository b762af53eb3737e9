import { closeSync, fstatSync, openSync, readSync, writeFileSync } from 'node:fs';
import { endianness } from 'node:os';
import { hasCode } from '../../model/errors.js';
import { damaged } from './files.js';

// LMDB maps its file and trusts it: a page past the end is a SIGBUS, and a wrong size in a page a
// SIGSEGV or a missed row. So the file's trees are first walked here with plain reads. The offsets
// are those of the structs in the mdb.c of the `lmdb` package, on a 64-bit little-endian machine.

const IS_KNOWN_MACHINE = endianness() === 'LE' && process.arch.endsWith('64');

const PAGE = { number: 0, txn: 8, flags: 18, lower: 20, upper: 22, run: 20, body: 24 };
const META = {
  magic: 24,
  version: 28,
  mapSize: 40,
  free: 48,
  main: 96,
  lastPage: 144,
  txn: 152,
  bytes: 168,
};
const TREE = { flags: 4, depth: 6, branches: 8, leaves: 16, rows: 32, root: 40, bytes: 48 };
const NODE = { flags: 4, keySize: 6, key: 8 };
const OVERFLOW = { page: 0, txn: 8, run: 16, bytes: 24 };

const MAGIC = 0xbeefc0de;
const DATA_VERSION = 2;
const [BRANCH, LEAF, OVERFLOW_PAGE, HEADER] = [1, 2, 4, 8];
const [IN_OVERFLOW, IS_TABLE] = [1, 2];
/** The tree of free pages also holds the file's flags. Of those that change how it is read, it has one. */
const [READ_FLAGS, INTEGER_KEYS] = [0x207f, 0x08];
const HEADER_PAGES = 2;
const PAGE_SIZE_MAX = 65_536;

/** A start walks the events' table only up to this size, so that its time does not grow with them. */
const LOG_PAGES_MAX = 4096;

const numberAt = (bytes: Buffer, at: number) =>
  bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32;
const treeAt = (bytes: Buffer, at: number) => bytes.subarray(at, at + TREE.bytes);

/** What LMDB reads as soon as it opens the file. */
export function checkHeaders(path: string): void {
  withFile(path, () => undefined);
}

/**
 * Throws unless LMDB can safely read the file. If another process is writing it, hold a read
 * transaction meanwhile, so that no page is used again.
 */
export function checkPages(path: string, { isThorough }: { isThorough: boolean }): void {
  withFile(path, (file) => file.check(isThorough));
}

/**
 * LMDB's headers have no checksum, and a flipped bit in the number of the last commit can make it
 * look older than the one before. This gives it its number back. Nothing else may be writing.
 */
export function recoverLastCommit(path: string): void {
  withFile(path, (file) => {
    const headers = file.headersWithHiddenCommit();
    if (headers) writeFileSync(path, headers, { flag: 'r+', flush: true });
  });
}

function withFile(path: string, use: (file: PageFile) => void): void {
  const fd = openSync(path, 'r');
  try {
    if (fstatSync(fd).size === 0) throw damaged(path, 'it is empty');
    if (IS_KNOWN_MACHINE) use(new PageFile(path, fd));
  } finally {
    closeSync(fd);
  }
}

interface Walk {
  readonly kind: 'main' | 'table' | 'free';
  readonly onValue?: (key: Buffer, value: Buffer) => void;
  rows: number;
  pages: number;
  lastKey?: Buffer;
}

class PageFile {
  readonly #path: string;
  readonly #fd: number;
  readonly #pageSize: number;
  readonly #headers: Buffer;
  /** The header of the last commit, and that of the one before. */
  readonly #meta: Buffer;
  readonly #previous: Buffer;
  readonly #txn: number;
  readonly #lastPage: number;
  readonly #isUsed: Uint8Array;

  /** `headers` stand in for the file's own. */
  constructor(path: string, fd: number, headers?: Buffer) {
    this.#path = path;
    this.#fd = fd;
    const start = this.#read(0, META.bytes);
    const pageSize = (this.#pageSize = start.readUInt32LE(META.free));
    if (start.readUInt32LE(META.magic) !== MAGIC) throw damaged(path, 'it is not an LMDB file');
    this.#expect(pageSize >= 512 && pageSize <= PAGE_SIZE_MAX, 0);

    this.#headers = headers ??= this.#readHeaders();
    const [even, odd] = [headers.subarray(0, pageSize), headers.subarray(pageSize)];
    for (const [number, header] of [even, odd].entries()) {
      this.#expect(
        header.readUInt16LE(PAGE.flags) === HEADER &&
          header.readUInt32LE(META.magic) === MAGIC &&
          header.readUInt32LE(META.version) === DATA_VERSION &&
          header.readUInt32LE(META.free) === pageSize &&
          (header.readUInt16LE(META.free + TREE.flags) & READ_FLAGS) === INTEGER_KEYS,
        number,
      );
    }
    const isOdd = numberAt(odd, META.txn) > numberAt(even, META.txn);
    [this.#meta, this.#previous] = isOdd ? [odd, even] : [even, odd];
    this.#txn = numberAt(this.#meta, META.txn);
    this.#lastPage = numberAt(this.#meta, META.lastPage);
    // Commits take turns at the two headers. A new file and a backup have an unused one.
    const before = numberAt(this.#previous, META.txn);
    this.#expect(
      this.#txn % 2 === Number(isOdd) &&
        (before === this.#txn - 1 || this.#previous.readUInt16LE(META.main + TREE.depth) === 0) &&
        this.#lastPage * pageSize < numberAt(this.#meta, META.mapSize),
      Number(isOdd),
    );
    this.#isUsed = new Uint8Array(Math.floor(fstatSync(fd).size / pageSize));
  }

  check(isThorough: boolean): void {
    // A sound file is short too if its last pages are free, since those may never be written.
    const isShort = this.#isUsed.length <= this.#lastPage;
    this.#walk(treeAt(this.#meta, META.main), 'main', (name, tree) => {
      const isLong =
        name.toString() === 'log\0' &&
        numberAt(tree, TREE.branches) + numberAt(tree, TREE.leaves) > LOG_PAGES_MAX;
      if (isThorough || isShort || !isLong) this.#walk(tree, 'table');
    });
    const lists: Buffer[] = [];
    this.#walk(treeAt(this.#meta, META.free), 'free', (_, list) => lists.push(list));
    for (const list of lists) this.#checkFree(list);
    this.#checkIsNewest();
  }

  /**
   * The headers as they should be, if the one that looks older leads to a whole later commit. No
   * commit reuses pages of the two before it, so a crash cannot cause that. A failed write of the
   * header can, but only after the commit's pages were synced, so that one may be applied too.
   */
  headersWithHiddenCommit(): Buffer | undefined {
    const txn = this.#txn + 1;
    if ([META.main, META.free].some((tree) => this.#txnOfRoot(this.#previous, tree) !== txn))
      return undefined;
    const headers = Buffer.from(this.#headers);
    headers.writeBigUInt64LE(BigInt(txn), (txn % 2) * this.#pageSize + META.txn);
    try {
      new PageFile(this.#path, this.#fd, headers).check(true);
      return headers;
    } catch (error) {
      if (hasCode(error, 'RECORD_UNREADABLE')) return undefined;
      throw error;
    }
  }

  #walk(tree: Buffer, kind: Walk['kind'], onValue?: Walk['onValue']): void {
    const walk: Walk = { kind, onValue, rows: 0, pages: 0 };
    const depth = tree.readUInt16LE(TREE.depth);
    if (depth > 0) this.#visit(numberAt(tree, TREE.root), depth, walk);
    const isSound =
      (kind === 'free' || tree.readUInt16LE(TREE.flags) === 0) &&
      (depth > 0 || tree.readBigInt64LE(TREE.root) === -1n) &&
      walk.rows === numberAt(tree, TREE.rows) &&
      walk.pages === numberAt(tree, TREE.branches) + numberAt(tree, TREE.leaves);
    if (!isSound) throw damaged(this.#path, 'a table does not match its own description');
  }

  #visit(number: number, depth: number, walk: Walk): void {
    const page = this.#take(number, 1, this.#pageSize, depth > 1 ? BRANCH : LEAF);
    const body = page.subarray(PAGE.body);
    const [lower, upper] = [page.readUInt16LE(PAGE.lower), page.readUInt16LE(PAGE.upper)];
    this.#expect(lower > 0 && lower % 2 === 0 && lower <= upper && upper < body.length, number);
    walk.pages += 1;
    // The nodes fill the page from `upper` to its end, each to an even length.
    let filled = upper;
    for (let slot = 0; slot < lower; slot += 2) {
      const at = body.readUInt16LE(slot);
      this.#expect(at >= upper && at + NODE.key <= body.length, number);
      const keyEnd = at + NODE.key + body.readUInt16LE(at + NODE.keySize);
      const key = body.subarray(at + NODE.key, keyEnd);
      // In a branch the child's page, and in a leaf the value's size.
      const field = body.readUInt32LE(at);
      const flags = body.readUInt16LE(at + NODE.flags);
      const end = keyEnd + (depth > 1 ? 0 : flags === IN_OVERFLOW ? OVERFLOW.bytes : field);
      this.#expect(end <= body.length, number);
      filled += end - at + ((end - at) % 2);
      // A branch's first key is not used.
      if (walk.kind !== 'free' && (depth === 1 || slot > 0)) {
        const order = walk.lastKey?.compare(key) ?? -1;
        this.#expect(order < 0 || (order === 0 && depth === 1 && slot === 0), number);
        walk.lastKey = key;
      }
      if (depth > 1) {
        this.#visit(field + flags * 2 ** 32, depth - 1, walk);
        continue;
      }
      this.#expect(
        walk.kind === 'main' ? flags === IS_TABLE && field === TREE.bytes : flags <= IN_OVERFLOW,
        number,
      );
      walk.rows += 1;
      if (flags === IN_OVERFLOW) this.#visitOverflow(key, body.subarray(keyEnd, end), field, walk);
      else walk.onValue?.(key, body.subarray(keyEnd, end));
    }
    this.#expect(filled === body.length, number);
  }

  #visitOverflow(key: Buffer, link: Buffer, size: number, { onValue }: Walk): void {
    const [number, run] = [numberAt(link, OVERFLOW.page), numberAt(link, OVERFLOW.run)];
    this.#expect(PAGE.body + size <= run * this.#pageSize, number);
    const pages = this.#take(number, run, PAGE.body + (onValue ? size : 0), OVERFLOW_PAGE);
    this.#expect(
      pages.readUInt32LE(PAGE.run) === run && numberAt(link, OVERFLOW.txn) <= this.#txn,
      number,
    );
    onValue?.(key, pages.subarray(PAGE.body));
  }

  /** A list is its length, and then pages, gaps (0), or a negative count and a run's first page. */
  #checkFree(list: Buffer): void {
    const wrong = () => damaged(this.#path, 'its list of free pages is wrong');
    const count = list.length < 8 ? Infinity : numberAt(list, 0);
    if ((count + 1) * 8 > list.length) throw wrong();
    for (let index = 1; index <= count; index++) {
      const entry = Number(list.readBigInt64LE(index * 8));
      if (entry === 0) continue;
      if (entry < 0 && (++index + 1) * 8 > list.length) throw wrong();
      const first = numberAt(list, index * 8);
      const end = first + Math.max(1, -entry);
      const isFree = !this.#isUsed.subarray(first, end).includes(1);
      if (first < HEADER_PAGES || end > this.#lastPage + 1 || !isFree) throw wrong();
    }
  }

  /** A wrong number in a header would make LMDB go back to the commit before the last. */
  #checkIsNewest(): void {
    const [own = Infinity, previous = 0] = [this.#meta, this.#previous].map((meta) => {
      const txn = this.#txnOfRoot(meta, META.main);
      return txn !== undefined && txn <= numberAt(meta, META.txn) ? txn : undefined;
    });
    this.#expect(own >= previous, this.#txn % 2);
    if (this.headersWithHiddenCommit())
      throw damaged(this.#path, 'a header hides its last commit, until a server starts on it');
  }

  /** The commit that wrote the root page of one of a header's two trees. */
  #txnOfRoot(meta: Buffer, tree: number): number | undefined {
    const root = numberAt(meta, tree + TREE.root);
    if (root >= this.#isUsed.length) return undefined;
    const page = this.#read(root * this.#pageSize, PAGE.body);
    return numberAt(page, PAGE.number) === root ? numberAt(page, PAGE.txn) : undefined;
  }

  /** Notes a run of pages as used, and returns its first bytes. */
  #take(number: number, run: number, bytes: number, flags: number): Buffer {
    const end = number + run;
    this.#expect(number >= HEADER_PAGES && end <= this.#lastPage + 1, number);
    if (end > this.#isUsed.length) throw this.#cutShort();
    const page = this.#read(number * this.#pageSize, bytes);
    this.#expect(
      !this.#isUsed[number] &&
        numberAt(page, PAGE.number) === number &&
        numberAt(page, PAGE.txn) <= this.#txn &&
        page.readUInt16LE(PAGE.flags) === flags,
      number,
    );
    this.#isUsed.fill(1, number, end);
    return page;
  }

  /** Until it reads the same twice, since a running server may be writing one. */
  #readHeaders(): Buffer {
    for (let before: Buffer | undefined; ;) {
      const headers = this.#read(0, HEADER_PAGES * this.#pageSize);
      if (before?.equals(headers)) return headers;
      before = headers;
    }
  }

  #read(position: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    if (readSync(this.#fd, bytes, 0, length, position) < length) throw this.#cutShort();
    return bytes;
  }

  #cutShort(): Error {
    return damaged(this.#path, `it is cut short, at ${fstatSync(this.#fd).size} bytes`);
  }

  #expect(isSound: boolean, page: number): void {
    if (!isSound) throw damaged(this.#path, `its page ${page} is not as LMDB writes it`);
  }
}
