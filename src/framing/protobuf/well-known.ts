// A registry lists no reference for these imports, so a reader has to know their fields itself.

const googleType = (body: string, ...imports: string[]) =>
  `syntax = "proto3"; package google.type; ${imports.map((name) => `import "google/protobuf/${name}.proto";`).join(' ')} ${body}`;

/** Fields that are numbered from 1. */
const message = (name: string, fields: string) =>
  `message ${name} { ${fields
    .split(', ')
    .map((field, index) => `${field} = ${index + 1};`)
    .join(' ')} }`;

/** Values that are numbered from 0. */
const enumeration = (name: string, values: string) =>
  `enum ${name} { ${values
    .split(' ')
    .map((value, index) => `${value} = ${index};`)
    .join(' ')} }`;

const DATE = 'int32 year, int32 month, int32 day';
const TIME = 'int32 hours, int32 minutes, int32 seconds, int32 nanos';

export const WELL_KNOWN = new Map(
  Object.entries({
    'confluent/meta.proto': `syntax = "proto3"; package confluent; ${message('Meta', 'string doc, map<string,string> params, repeated string tags')}`,
    'confluent/type/decimal.proto': `syntax = "proto3"; package confluent.type; ${message('Decimal', 'bytes value, uint32 precision, int32 scale')}`,
    'google/type/calendar_period.proto': googleType(
      enumeration(
        'CalendarPeriod',
        'CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR',
      ),
    ),
    'google/type/color.proto': googleType(
      message('Color', 'float red, float green, float blue, google.protobuf.FloatValue alpha'),
      'wrappers',
    ),
    'google/type/date.proto': googleType(message('Date', DATE)),
    'google/type/datetime.proto': googleType(
      message('DateTime', `${DATE}, ${TIME}`).replace(
        /}$/,
        'oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }',
      ) + message('TimeZone', 'string id, string version'),
      'duration',
    ),
    'google/type/dayofweek.proto': googleType(
      enumeration(
        'DayOfWeek',
        'DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY',
      ),
    ),
    'google/type/decimal.proto': googleType(message('Decimal', 'string value')),
    'google/type/expr.proto': googleType(
      message('Expr', 'string expression, string title, string description, string location'),
    ),
    'google/type/fraction.proto': googleType(
      message('Fraction', 'int64 numerator, int64 denominator'),
    ),
    'google/type/interval.proto': googleType(
      message(
        'Interval',
        'google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time',
      ),
      'timestamp',
    ),
    'google/type/latlng.proto': googleType(message('LatLng', 'double latitude, double longitude')),
    'google/type/localized_text.proto': googleType(
      message('LocalizedText', 'string text, string language_code'),
    ),
    'google/type/money.proto': googleType(
      message('Money', 'string currency_code, int64 units, int32 nanos'),
    ),
    'google/type/month.proto': googleType(
      enumeration(
        'Month',
        'MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER',
      ),
    ),
    'google/type/phone_number.proto': googleType(
      `message PhoneNumber { ${message('ShortCode', 'string region_code, string number')} oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }`,
    ),
    'google/type/postal_address.proto': googleType(
      message(
        'PostalAddress',
        'int32 revision, string region_code, string language_code, string postal_code, string sorting_code, string administrative_area, ' +
          'string locality, string sublocality, repeated string address_lines, repeated string recipients, string organization',
      ),
    ),
    'google/type/quaternion.proto': googleType(
      message('Quaternion', 'double x, double y, double z, double w'),
    ),
    'google/type/timeofday.proto': googleType(message('TimeOfDay', TIME)),
  }),
);
