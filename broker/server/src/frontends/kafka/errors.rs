//! Results as replies carry them.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_partition::ApiError;

pub fn code_and_message<T>(result: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(ApiError { error, message }) => {
            (error.code(), (!message.is_empty()).then(|| message.clone().into()))
        }
    }
}

pub fn code_of(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
