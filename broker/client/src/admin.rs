//! Tailrace's own API, for what Kafka's protocol has no request for. ApiVersions does not list it.

use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::admin::AdminCall;
use tailrace_wire::ADMIN_KEY;

use crate::{Connection, Error, Result, frame};

const VERSION: i16 = 0;
const REQUEST_HEADER_VERSION: i16 = 1;
const REPLY_HEADER_VERSION: i16 = 0;

impl Connection {
    pub async fn admin<Q: AdminCall>(&mut self, request: Q) -> Result<Q::Answer> {
        self.try_admin(request).await?.map_err(Error::AdminRefused)
    }

    /// Keeps the broker's refusal apart from a failure to reach it.
    pub async fn try_admin<Q: AdminCall>(&mut self, request: Q) -> Result<Result<Q::Answer, String>> {
        let mut frame = frame::begin(self.client_id, ADMIN_KEY, VERSION, REQUEST_HEADER_VERSION)?;
        frame.extend(encode(&request.into_request()));
        let round_trip = async {
            self.send_frame(&mut frame::finish(frame)?).await?;
            self.receive_body(REPLY_HEADER_VERSION).await
        };
        let body = round_trip
            .await
            .map_err(|error| Error::NoAdminAnswer { address: self.address.clone(), source: error.into() })?;
        decode(&body).map_err(Error::DecodeAdminAnswer)
    }
}
