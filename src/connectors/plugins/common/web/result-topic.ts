import { checkTopicName, matchesTopic } from '../../../../model/names.js';
import { BadSetting, type SinkContext } from '../../../index.js';

/** `answer` would refuse it too, but only after the call, and each retry would make another. */
export function checkResultTopic(resultTopic: string | undefined, { topic }: SinkContext): void {
  if (resultTopic === undefined) return;
  checkTopicName(resultTopic, 'config.resultTopic');
  if (matchesTopic(topic, resultTopic))
    throw new BadSetting('resultTopic', `the sink reads ${topic}, so it would get its own results`);
}
