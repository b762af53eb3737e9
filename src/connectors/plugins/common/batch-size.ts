// A source that gathers records yields them once it has reached either. It is a quarter or less of
// how far the runtime lets it run ahead, so that several batches are under way at once.
export const BATCH_RECORDS_MAX = 1000;
export const BATCH_BYTES_MAX = 2 * 1024 * 1024;
