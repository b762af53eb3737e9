import { toJson } from '../../lib/json/numbers.js';
import { write } from '../output.js';
import { notice, safe } from '../terminal.js';

interface PrintedArtifact {
  /** The text that has been printed. */
  printed: string;
  /** The length of its current version, which may repeat what is printed. */
  length: number;
}

/**
 * Prints an answer as it comes. When a task goes to another instance its answer begins again, and
 * as long as that repeats what is printed, nothing is printed twice.
 */
export class AnswerPrinter {
  readonly #artifacts = new Map<string, PrintedArtifact>();
  #isInLine = false;

  get isEmpty(): boolean {
    return this.#artifacts.size === 0;
  }

  async add(id: string, content: unknown, append: boolean): Promise<void> {
    const text = typeof content === 'string' ? content : `${toJson(content)}\n`;
    const artifact = this.#artifacts.get(id) ?? { printed: '', length: 0 };
    if (!this.#artifacts.has(id)) await this.#endLine();
    this.#artifacts.set(id, artifact);
    if (!append) artifact.length = 0;

    const isAtEnd = artifact.length === artifact.printed.length;
    let known = isAtEnd
      ? ''
      : artifact.printed.slice(artifact.length, artifact.length + text.length);
    if (!text.startsWith(known)) {
      await this.#beginAgain(artifact);
      known = '';
    }
    const unprinted = text.slice(known.length);
    artifact.printed += unprinted;
    artifact.length += text.length;
    await this.#print(unprinted);
  }

  /** Says something on standard error, on a line of its own. */
  async remark(text: string): Promise<void> {
    if (process.stdout.isTTY) await this.#endLine();
    notice(text);
  }

  /** A pipe gets the answer exactly, and a terminal also the end of its line. */
  async finish(): Promise<void> {
    for (const artifact of this.#artifacts.values())
      if (artifact.length < artifact.printed.length) await this.#beginAgain(artifact);
    if (process.stdout.isTTY) await this.#endLine();
  }

  async #beginAgain(artifact: PrintedArtifact): Promise<void> {
    await this.#endLine();
    notice('the agent has begun its answer again');
    artifact.printed = artifact.printed.slice(0, artifact.length);
    await this.#print(artifact.printed);
  }

  async #endLine(): Promise<void> {
    if (this.#isInLine) await this.#print('\n');
  }

  async #print(text: string): Promise<void> {
    if (text === '') return;
    this.#isInLine = !text.endsWith('\n');
    await write(
      process.stdout.isTTY ? text.replaceAll('\r\n', '\n').replace(/[^\n\t]+/g, safe) : text,
    );
  }
}
