import type { Command } from 'commander';

/**
 * An action that loads its code only when it runs, so that --help stays quick. The function gets
 * the command's arguments, and then its options, with those of the commands above it.
 */
export function lazily<Name extends string>(
  load: () => Promise<Record<NoInfer<Name>, (...args: never[]) => Promise<void>>>,
  name: Name,
) {
  return async function (this: Command): Promise<void> {
    const args = [...(this.processedArgs as unknown[]), this.optsWithGlobals()];
    await (await load())[name](...(args as never[]));
  };
}
