/**
 * Told that a segment ends after `read` code points, at `offset`. It may watch segments, and it is
 * then open whether one that ends at the same place is reported.
 */
export type OnFound = (segment: number, read: number, offset: number) => void;

/** Looks for many segments at once. They are known by their places in the list it was made of. */
export interface Search {
  /** Asks to be told, once, of the next occurrence to end. */
  watch(segment: number): void;
  /** Reads the text until it ends or nothing is watched. Afterwards nothing is. */
  scan(text: string, onFound: OnFound): void;
}
