const EVENT_TEXT = /\{"specversion".*?"end":true\}\}/g;

/** An event's JSON, with numbers that would not survive being parsed and written again. */
export function eventText({ id, key, isPoison, padding, tenant }) {
  const type = isPoison ? 'poison' : 'ordinary';
  const data = `{"big":637831257272814404,"price":1.10,"text":"é${'x'.repeat(padding)}","end":true}`;
  const more = tenant ? `"tenant":"${tenant}",` : '';
  return `{"specversion":"1.0","id":"${id}","source":"chaos","type":"${type}","partitionkey":"${key}",${more}"data":${data}}`;
}

/** The events in a response, exactly as it spells them. */
export const eventTextsIn = (response) => response.match(EVENT_TEXT) ?? [];
