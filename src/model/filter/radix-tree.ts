interface TreeNode<V> {
  /** The whole key up to this node, in the order in which the tree reads. */
  readonly key: string;
  values: Set<V> | undefined;
  /** By the UTF-16 unit that follows `key`. */
  children: Map<number, TreeNode<V>> | undefined;
}

/** Sets of values by key, found by a text that starts with the key or, if so made, ends with it. */
export class RadixTree<V> {
  readonly #root = nodeOf<V>('');
  readonly #isFromEnd: boolean;

  constructor(side: 'start' | 'end') {
    this.#isFromEnd = side === 'end';
  }

  get isEmpty(): boolean {
    return !this.#root.values && !this.#root.children;
  }

  add(text: string, value: V): void {
    const key = this.#keyOf(text);
    let node = this.#root;
    while (node.key.length < key.length) {
      let child = node.children?.get(key.charCodeAt(node.key.length)) ?? nodeOf<V>(key);
      let shared = node.key.length;
      while (shared < child.key.length && child.key[shared] === key[shared]) shared++;
      if (shared < child.key.length) {
        const fork = nodeOf<V>(key.slice(0, shared));
        attach(fork, child);
        child = fork;
      }
      attach(node, child);
      node = child;
    }
    (node.values ??= new Set()).add(value);
  }

  delete(text: string, value: V): void {
    const key = this.#keyOf(text);
    const parents: TreeNode<V>[] = [];
    let node: TreeNode<V> | undefined = this.#root;
    while (node && node.key.length < key.length) {
      parents.push(node);
      node = node.children?.get(key.charCodeAt(node.key.length));
    }
    if (node?.key !== key || !node.values?.delete(value)) return;
    if (node.values.size === 0) node.values = undefined;

    // A node stays only while it has values or is a fork.
    for (const parent of parents.reverse()) {
      if (node.values || (node.children?.size ?? 0) > 1) return;
      const [onlyChild] = node.children?.values() ?? [];
      if (onlyChild) attach(parent, onlyChild);
      else parent.children?.delete(key.charCodeAt(parent.key.length));
      if (parent.children?.size === 0) parent.children = undefined;
      node = parent;
    }
  }

  /** Visits the values of every key that `text` starts or ends with or, if `isWhole`, equals. */
  find(text: string, isWhole: boolean, visit: (value: V) => void): void {
    let at = 0;
    for (let node: TreeNode<V> | undefined = this.#root; node;) {
      const key: string = node.key;
      if (key.length > text.length) return;
      for (; at < key.length; at++) if (key.charCodeAt(at) !== this.#unitAt(text, at)) return;
      if (node.values && (!isWhole || at === text.length)) node.values.forEach(visit);
      if (at === text.length) return;
      node = node.children?.get(this.#unitAt(text, at));
    }
  }

  #unitAt(text: string, at: number): number {
    return text.charCodeAt(this.#isFromEnd ? text.length - 1 - at : at);
  }

  #keyOf(text: string): string {
    return this.#isFromEnd ? text.split('').reverse().join('') : text;
  }
}

function nodeOf<V>(key: string): TreeNode<V> {
  return { key, values: undefined, children: undefined };
}

function attach<V>(parent: TreeNode<V>, child: TreeNode<V>): void {
  (parent.children ??= new Map()).set(child.key.charCodeAt(parent.key.length), child);
}
