import { entryOf } from '../../../../lib/collections.js';
import { codePointAt, widthOf } from '../code-points.js';
import type { Characters } from './pattern.js';
import type { OnFound, Search } from './search.js';

const ROOT = 0;

interface TrieNode {
  readonly children: Map<number, TrieNode>;
  segment: number;
}

/**
 * Finds distinct segments that have no `_`, in time that does not grow with their number. The
 * states are a trie's nodes in breadth-first order, so each one's children lie side by side.
 */
export class AhoCorasick implements Search {
  /** The code point that leads to each state. Siblings are sorted by it. */
  readonly #labels = [0];
  readonly #firstChildren: number[] = [];
  /** The state of the longest proper suffix that has one. */
  readonly #fallbacks = [ROOT];
  /** The state of the longest suffix, proper or not, that is a whole segment; else the root. */
  readonly #outputs = [ROOT];
  /** Most of a text is read at the root, which has the most children. */
  readonly #fromRootByAscii = Array<number>(0x80).fill(ROOT);
  readonly #segments: number[];
  readonly #isWatched: Uint8Array;
  /** If it equals `#version`, nothing is watched at this state or at a suffix of it. */
  readonly #checkedIn: number[];
  #version = 0;
  #watchedCount = 0;

  constructor(segments: readonly Characters[]) {
    const nodes = [trieOf(segments)];
    for (const [state, { children }] of nodes.entries()) {
      this.#firstChildren.push(nodes.length);
      for (const [label, child] of [...children].sort(([left], [right]) => left - right)) {
        const fallback = state === ROOT ? ROOT : this.#next(this.#fallbacks[state] ?? ROOT, label);
        if (state === ROOT && label < 0x80) this.#fromRootByAscii[label] = nodes.length;
        this.#labels.push(label);
        this.#fallbacks.push(fallback);
        this.#outputs.push(child.segment >= 0 ? nodes.length : (this.#outputs[fallback] ?? ROOT));
        nodes.push(child);
      }
    }
    this.#firstChildren.push(nodes.length);
    this.#segments = nodes.map(({ segment }) => segment);
    this.#checkedIn = nodes.map(() => -1);
    this.#isWatched = new Uint8Array(segments.length);
  }

  watch(segment: number): void {
    if (!this.#isWatched[segment]) this.#watchedCount++;
    this.#isWatched[segment] = 1;
    this.#version++;
  }

  scan(text: string, onFound: OnFound): void {
    const { length } = text;
    let state = ROOT;
    for (let offset = 0, read = 1; offset < length && this.#watchedCount > 0; read++) {
      const codePoint = codePointAt(text, offset);
      offset += widthOf(codePoint);
      state = this.#next(state, codePoint);
      const version = this.#version;
      let output = this.#outputs[state] ?? ROOT;
      while (output !== ROOT && this.#checkedIn[output] !== version) {
        this.#checkedIn[output] = version;
        const segment = this.#segments[output] ?? 0;
        if (this.#isWatched[segment]) {
          this.#isWatched[segment] = 0;
          this.#watchedCount--;
          onFound(segment, read, offset);
        }
        output = this.#outputs[this.#fallbacks[output] ?? ROOT] ?? ROOT;
      }
    }
    if (this.#watchedCount > 0) this.#isWatched.fill(0);
    this.#watchedCount = 0;
  }

  #next(from: number, codePoint: number): number {
    for (let state = from; ; state = this.#fallbacks[state] ?? ROOT) {
      if (state === ROOT && codePoint < 0x80) return this.#fromRootByAscii[codePoint] ?? ROOT;
      let low = this.#firstChildren[state] ?? 0;
      let count = (this.#firstChildren[state + 1] ?? 0) - low;
      // A binary search without branches, which a random text would make the processor mispredict.
      while (count > 1) {
        const half = count >> 1;
        low += half & (((this.#labels[low + half] ?? 0) - codePoint - 1) >> 31);
        count -= half;
      }
      if (count === 1 && this.#labels[low] === codePoint) return low;
      if (state === ROOT) return ROOT;
    }
  }
}

function trieOf(segments: readonly Characters[]): TrieNode {
  const create = (): TrieNode => ({ children: new Map(), segment: -1 });
  const root = create();
  for (const [index, characters] of segments.entries()) {
    characters.reduce((node, label) => entryOf(node.children, label, create), root).segment = index;
  }
  return root;
}
