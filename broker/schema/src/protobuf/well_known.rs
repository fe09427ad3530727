//! The types that a schema may import without referring to them, and those that are shown in a [`Form`] of their own.

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    Object,
    MapEntry,
    /// As its one field that is set.
    Transparent,
    /// Likewise, and its field 1 is null.
    Value,
    Timestamp,
    Duration,
    Decimal,
}

const VALUE: &str = "oneof kind { int32 null_value = 1; double number_value = 2; string string_value = 3;
    bool bool_value = 4; Struct struct_value = 5; ListValue list_value = 6; }";
const DATE_TIME: &str = "int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5;
    int32 seconds = 6; int32 nanos = 7;
    oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }";
const POSTAL_ADDRESS: &str = "int32 revision = 1; string region_code = 2; string language_code = 3;
    string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7;
    string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10;
    string organization = 11;";
const PHONE_NUMBER: &str = "message ShortCode { string region_code = 1; string number = 2; }
    oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3;";

#[rustfmt::skip]
const MESSAGES: &[(&str, Form, &str)] = &[
    ("confluent.type.Decimal", Form::Decimal, ""),
    ("google.protobuf.Any", Form::Object, "string type_url = 1; bytes value = 2;"),
    ("google.protobuf.BoolValue", Form::Transparent, "bool value = 1;"),
    ("google.protobuf.BytesValue", Form::Transparent, "bytes value = 1;"),
    ("google.protobuf.DoubleValue", Form::Transparent, "double value = 1;"),
    ("google.protobuf.Duration", Form::Duration, ""),
    ("google.protobuf.Empty", Form::Object, ""),
    ("google.protobuf.FieldMask", Form::Object, "repeated string paths = 1;"),
    ("google.protobuf.FloatValue", Form::Transparent, "float value = 1;"),
    ("google.protobuf.Int32Value", Form::Transparent, "int32 value = 1;"),
    ("google.protobuf.Int64Value", Form::Transparent, "int64 value = 1;"),
    ("google.protobuf.ListValue", Form::Transparent, "repeated Value values = 1;"),
    ("google.protobuf.StringValue", Form::Transparent, "string value = 1;"),
    ("google.protobuf.Struct", Form::Transparent, "map<string, Value> fields = 1;"),
    ("google.protobuf.Timestamp", Form::Timestamp, ""),
    ("google.protobuf.UInt32Value", Form::Transparent, "uint32 value = 1;"),
    ("google.protobuf.UInt64Value", Form::Transparent, "uint64 value = 1;"),
    ("google.protobuf.Value", Form::Value, VALUE),
    ("google.type.Color", Form::Object, "float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4;"),
    ("google.type.Date", Form::Object, "int32 year = 1; int32 month = 2; int32 day = 3;"),
    ("google.type.DateTime", Form::Object, DATE_TIME),
    ("google.type.Decimal", Form::Object, "string value = 1;"),
    ("google.type.Expr", Form::Object, "string expression = 1; string title = 2; string description = 3; string location = 4;"),
    ("google.type.Fraction", Form::Object, "int64 numerator = 1; int64 denominator = 2;"),
    ("google.type.Interval", Form::Object, "google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2;"),
    ("google.type.LatLng", Form::Object, "double latitude = 1; double longitude = 2;"),
    ("google.type.LocalizedText", Form::Object, "string text = 1; string language_code = 2;"),
    ("google.type.Money", Form::Object, "string currency_code = 1; int64 units = 2; int32 nanos = 3;"),
    ("google.type.PhoneNumber", Form::Object, PHONE_NUMBER),
    ("google.type.PostalAddress", Form::Object, POSTAL_ADDRESS),
    ("google.type.Quaternion", Form::Object, "double x = 1; double y = 2; double z = 3; double w = 4;"),
    ("google.type.TimeOfDay", Form::Object, "int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4;"),
    ("google.type.TimeZone", Form::Object, "string id = 1; string version = 2;"),
];

/// Their symbols count from 0.
#[rustfmt::skip]
const ENUMS: &[(&str, &str)] = &[
    ("google.protobuf.NullValue", "NULL_VALUE"),
    ("google.type.CalendarPeriod", "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR"),
    ("google.type.DayOfWeek", "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY"),
    ("google.type.Month", "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"),
];

pub fn form_of(full_name: &str) -> Form {
    MESSAGES.iter().find(|it| it.0 == full_name).map_or(Form::Object, |it| it.1)
}

/// A file that defines just this type.
pub fn file_of(full_name: &str) -> Option<String> {
    let (package, name) = full_name.rsplit_once('.')?;
    let (keyword, body) = match MESSAGES.iter().find(|it| it.0 == full_name) {
        Some((.., body)) => ("message", body.to_string()),
        None => {
            let symbols = ENUMS.iter().find(|it| it.0 == full_name)?.1.split(' ').enumerate();
            ("enum", symbols.map(|(number, symbol)| format!("{symbol} = {number};")).collect())
        }
    };
    Some(format!("syntax = 'proto3'; package {package}; {keyword} {name} {{ {body} }}"))
}
