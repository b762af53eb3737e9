import { TOPICS } from '../actors/topics/definitions.js';
import { systemClock as clock } from '../lib/clock.js';
import { invalidConfig } from '../model/errors.js';
import type { BackEnd, OpenBackEnd } from '../storage/ports/back-end.js';
import { defineFormat } from '../storage/ports/format.js';
import type { MetaStore, Storage } from '../storage/ports/index.js';
import { updateMeta } from '../storage/ports/meta-update.js';
import type { Startup } from './deployment.js';
import {
  checkDefinitions,
  withCheckedChanges,
  withCheckedMeta,
  withCheckedState,
} from './stored-checks.js';

const PORTS = ['meta', 'state', 'log'] as const;

export const BACK_END_KEY = 'back-end';

/** Kept in the built-in meta store, and in the back end's own if it has one. */
interface Binding {
  readonly name: string;
  readonly ports: readonly string[];
  /** Random. Tells this mesh's meta store from another of the same back end. */
  readonly meshId: string;
}

const bindingFormat = defineFormat<Binding>("a mesh's back end", 1);

/**
 * The built-in storage with a back end's ports in the place of its own. A mesh that was started
 * with other ports than before would look empty, so that is refused.
 */
export async function withBackEnd(
  builtIn: Storage,
  backEnd: BackEnd | undefined,
  { logger, onStop, fail }: Pick<Startup, 'logger' | 'onStop' | 'fail'>,
): Promise<Storage> {
  if (!backEnd) {
    checkSame(await bindingIn(builtIn.meta), undefined);
    await checkDefinitions(builtIn.meta);
    return builtIn;
  }
  const { name } = backEnd;
  if (!name || typeof backEnd.open !== 'function')
    throw invalidConfig('a back end needs name and open');
  if (builtIn.capabilities.shared && !backEnd.shared) {
    throw invalidConfig(
      `a cluster needs a back end that all nodes share, and ${name} is not shared`,
    );
  }
  const opened = await backEnd.open({ builtIn, logger, fail });
  onStop(() => opened.close?.());
  await bind(builtIn.meta, name, opened);
  const meta = opened.meta ? withCheckedMeta(opened.meta, BACK_END_KEY, fail) : builtIn.meta;
  await checkDefinitions(meta);
  const { state, log = builtIn.log } = opened;
  if (!state) return { ...builtIn, meta, log };
  return { ...builtIn, meta, state: withCheckedState(state), log: withCheckedChanges(log) };
}

async function bind(home: MetaStore, name: string, opened: OpenBackEnd): Promise<void> {
  const ports = PORTS.filter((port) => opened[port]);
  if (ports.length === 0)
    throw invalidConfig(`the back end ${name} has none of ${PORTS.join(', ')}`);
  const wanted = { name, ports, meshId: clock.randomId() };
  // Before the binding is read, since a node that starts beside this one writes that first.
  const isHomeUsed = await holdsAny(home, '');
  const hasTopics = opened.meta !== undefined && (await holdsAny(opened.meta, TOPICS));
  const stored = await bindingIn(home);

  if (stored ?? isHomeUsed) checkSame(stored, wanted);
  else if (hasTopics && ports.length < PORTS.length) {
    throw invalidConfig(
      `the back end ${name} holds the topics of a mesh whose other data is not here; start with that mesh's data folder or cluster`,
    );
  }
  const theirs =
    opened.meta &&
    (await updateMeta(opened.meta, BACK_END_KEY, bindingFormat, (found) => {
      if (stored && found?.meshId !== stored.meshId) {
        throw invalidConfig(
          `the back end ${name} does not hold this mesh's definitions; point it at the store that does`,
        );
      }
      return found ?? wanted;
    }));
  if (theirs) checkSame(theirs, wanted);
  const ours = await updateMeta(
    home,
    BACK_END_KEY,
    bindingFormat,
    (own) => own ?? theirs ?? wanted,
  );
  checkSame(ours, wanted);
}

async function holdsAny(meta: MetaStore, prefix: string): Promise<boolean> {
  await meta.sync();
  return (await meta.list(prefix)).length > 0;
}

async function bindingIn(meta: MetaStore): Promise<Binding | undefined> {
  const entry = await meta.get(BACK_END_KEY);
  return entry && bindingFormat.decode(entry.value);
}

function checkSame(stored: Binding | undefined, wanted: Binding | undefined): void {
  const [was, now] = [describe(stored), describe(wanted)];
  if (was === now) return;
  throw invalidConfig(
    `this mesh is kept in ${was}, but was started with ${now}; start it as before, or use another data folder or cluster`,
  );
}

const describe = (binding: Binding | undefined) =>
  binding ? `the back end ${binding.name} (${binding.ports.join(', ')})` : 'the built-in storage';
