//! Waiting for a watched value: [`when`].

use tokio::sync::watch;

/// Waits until `pick` finds something in a watched value.
pub async fn when<T, R>(watched: &watch::Sender<T>, mut pick: impl FnMut(&T) -> Option<R>) -> R {
    let mut receiver = watched.subscribe();
    loop {
        if let Some(found) = pick(&receiver.borrow_and_update()) {
            return found;
        }
        receiver.changed().await.expect("the sender is borrowed, so it lives");
    }
}
