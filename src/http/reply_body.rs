//! Accounts a reply to its caller until they have taken it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::web::Bytes;
use greenroom_access::ActiveRequest;
use greenroom_util::pool::{Reservation, UNCOUNTED_BYTES};

/// actix-http may copy whatever it is given into the connection's own buffer, so it gets no more at once.
const MAX_CHUNK_BYTES: usize = 64 << 10;

/// Returns the body, with what waits of it reserved in `capacity.replyBytes`. Its handler has made sure
/// that there is room.
pub fn accounted(body: BoxBody, request: ActiveRequest) -> BoxBody {
    let size = match body.size() {
        BodySize::Sized(size) if size > UNCOUNTED_BYTES as u64 => size as usize,
        BodySize::Stream => 0,
        BodySize::Sized(_) | BodySize::None => return body,
    };
    let reservation = request.0.reserve_reply();
    reservation.iter().for_each(|reservation| reservation.resize(size));
    BoxBody::new(AccountedBody {
        body,
        is_stream: size == 0,
        unsent: Bytes::new(),
        reservation,
        _request: request,
    })
}

/// A body that is reserved whole if it has a length, and else one item at a time.
struct AccountedBody {
    body: BoxBody,
    is_stream: bool,
    /// The rest of the item that is being written.
    unsent: Bytes,
    reservation: Option<Reservation>,
    _request: ActiveRequest,
}

impl AccountedBody {
    fn account_item(&self) {
        if let Some(reservation) = self.reservation.as_ref().filter(|_| self.is_stream) {
            let size = self.unsent.len();
            reservation.resize(if size > MAX_CHUNK_BYTES { size } else { 0 });
        }
    }
}

impl MessageBody for AccountedBody {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let this = self.get_mut();
        if this.unsent.is_empty() {
            this.unsent = Bytes::new();
            this.account_item();
            let Some(item) = ready!(Pin::new(&mut this.body).poll_next(cx)?) else {
                return Poll::Ready(None);
            };
            this.unsent = item;
            this.account_item();
        }
        Poll::Ready(Some(Ok(this.unsent.split_to(this.unsent.len().min(MAX_CHUNK_BYTES)))))
    }
}
