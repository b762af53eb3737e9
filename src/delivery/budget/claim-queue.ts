/**
 * What is known of a consumer that waits for room.
 * - `reading`: it has shown that it takes what it is sent.
 * - `new`: it has had no room yet.
 * - `unproven`: all that it was sent may still be in the system's buffers.
 */
export type ClaimClass = 'reading' | 'new' | 'unproven';

/**
 * The claims that wait for room. Three take turns: the oldest of a consumer that is reading, the
 * newest of a new one, and the oldest of all. So neither of the first two waits behind a crowd that
 * does not read, and nobody starves.
 */
export class ClaimQueue<Claim extends { readonly claimClass: ClaimClass }> {
  /** The oldest is first. */
  readonly #claims: Claim[] = [];
  #turn = 0;

  get size(): number {
    return this.#claims.length;
  }

  get oldestReading(): Claim | undefined {
    return this.#claims.find(({ claimClass }) => claimClass === 'reading');
  }

  get next(): Claim | undefined {
    const claims = this.#claims;
    const newest = () => claims.findLast(({ claimClass }) => claimClass === 'new');
    if (this.#turn === 0) return this.oldestReading ?? newest() ?? claims[0];
    if (this.#turn === 1) return newest() ?? this.oldestReading ?? claims[0];
    return claims[0];
  }

  add(claim: Claim): void {
    this.#claims.push(claim);
  }

  delete(claim: Claim): void {
    this.#claims.splice(this.#claims.indexOf(claim), 1);
  }

  /** Removes the claim that was `next`, and passes the turn on. */
  take(claim: Claim): void {
    this.delete(claim);
    this.#turn = (this.#turn + 1) % 3;
  }
}
