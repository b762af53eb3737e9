import { h } from './dom.js';
import type { PageContext } from './view.js';
import { field, form, submitButton } from './widgets.js';

/** `randomUUID` is only there on a secure origin. */
const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join('');

export function publishForm({ api, act, isReadOnly }: PageContext, topic: string): HTMLElement {
  const type = h('input', { value: 'console.test', required: true });
  const id = h('input', { placeholder: 'A new one each time' });
  const key = h('input', { placeholder: 'None' });
  const data = h('textarea', { rows: '6', spellcheck: 'false' }, '{ "hello": "world" }');

  async function publish(): Promise<string> {
    const attributes = {
      specversion: '1.0',
      id: id.value || newId(),
      source: 'actormesh/console',
      type: type.value,
      time: new Date().toISOString(),
      partitionkey: key.value || undefined,
    };
    const text = data.value.trim() || 'null';
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`The data is not JSON: ${(error as Error).message}`, { cause: error });
    }
    // The data goes as it was typed, with its numbers unchanged.
    const event = `${JSON.stringify(attributes).slice(0, -1)},"data":${text}}`;
    const { partition, offset } = await api.post<{ partition: number; offset: number }>(
      '/events/publish',
      event,
      { topic },
    );
    return `${attributes.id} is stored in partition ${partition} at offset ${offset}.`;
  }

  return form(
    {},
    () => act(publish),
    field('Type', type),
    h('div', { class: 'pair' }, field('Id', id), field('Key', key)),
    field('Data', data),
    submitButton('Publish', isReadOnly),
  );
}
