/** Seeded chance (sfc32). Every choice in a simulation comes from one of these. */
export class Random {
  #a = 0x9e3779b9;
  #b = 0x243f6a88;
  #c;
  #count = 1;

  constructor(seed) {
    this.#c = seed;
    // Neighbouring seeds begin alike.
    for (let round = 0; round < 20; round++) this.#word();
  }

  /** In [0, 1). */
  next() {
    return this.#word() / 2 ** 32;
  }

  chance(probability) {
    return probability > 0 && this.next() < probability;
  }

  between(min, max) {
    return min + this.next() * (max - min);
  }

  /** Both ends included. */
  integer(min, max) {
    return Math.floor(this.between(min, max + 1));
  }

  /** As likely within one order of magnitude as within another. */
  scaled(min, max) {
    return min * (max / min) ** this.next();
  }

  pick(choices) {
    return choices[this.integer(0, choices.length - 1)];
  }

  id() {
    return [this.#word(), this.#word()].map((word) => word.toString(16).padStart(8, '0')).join('');
  }

  #word() {
    const word = (this.#a + this.#b + this.#count++) | 0;
    this.#a = this.#b ^ (this.#b >>> 9);
    this.#b = (this.#c + (this.#c << 3)) | 0;
    this.#c = (((this.#c << 21) | (this.#c >>> 11)) + word) | 0;
    return word >>> 0;
  }
}
