import type { Api } from './api.js';
import type { OverviewHistory } from './history.js';

export interface PageContext {
  readonly api: Api;
  readonly overviews: OverviewHistory;
  /** What follows the page's name in the address: a topic, or a search. */
  readonly subject: string;
  readonly isReadOnly: boolean;
  /** Runs what the operator has asked for, shows how it went, and refreshes the page. */
  readonly act: (action: () => Promise<string>) => void;
}

export interface View {
  readonly element: HTMLElement;
  /** Called at once, and then about every second. */
  refresh?(): unknown;
  close?(): void;
}

export const linkTo = (page: string, subject = ''): string =>
  `#/${page}${subject && `/${encodeURIComponent(subject)}`}`;
