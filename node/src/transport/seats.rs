//! A cap on a port's connections that those who do nothing cannot use up: when all seats are taken, a
//! newcomer gets that of the oldest stranger, or else of the connection that has been idle for longest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Ordered so that the least is the first to go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    calls: usize,
    /// It has authenticated at some time.
    is_known: bool,
    since: Instant,
}

struct Occupant {
    activity: Arc<Mutex<Activity>>,
    /// Dropping it ends the connection.
    _lease: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Seat(Arc<Mutex<Activity>>);

/// While one exists, its connection keeps its seat.
pub struct Busy(Seat);

/// Runs `serve` for each connection, in a task that is dropped if the connection loses its seat.
pub async fn accept<F>(listener: TcpListener, seats: usize, serve: impl Fn(TcpStream, Seat) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let occupants = Arc::new(Mutex::new(HashMap::new()));
    for id in 0_u64.. {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if !make_room(&mut occupants.lock(), seats) {
            continue;
        }
        let activity = Arc::new(Mutex::new(Activity { calls: 0, is_known: false, since: Instant::now() }));
        let (_lease, evicted) = oneshot::channel();
        let (served, occupants) = (serve(stream, Seat(activity.clone())), occupants.clone());
        occupants.lock().insert(id, Occupant { activity, _lease });
        tokio::spawn(async move {
            tokio::select! {
                () = served => drop(occupants.lock().remove(&id)),
                _ = evicted => {}
            }
        });
    }
}

fn make_room(occupants: &mut HashMap<u64, Occupant>, seats: usize) -> bool {
    if occupants.len() < seats {
        return true;
    }
    let least = occupants.iter().map(|(&id, occupant)| (*occupant.activity.lock(), id)).min();
    least.is_some_and(|(activity, id)| activity.calls == 0 && occupants.remove(&id).is_some())
}

impl Seat {
    /// For a caller who has authenticated.
    pub fn busy(&self) -> Busy {
        let mut activity = self.0.lock();
        activity.calls += 1;
        activity.is_known = true;
        Busy(self.clone())
    }

    /// Returns once the connection has not been busy for the time that applies to it, counted from now.
    pub async fn idle(&self, as_stranger: Duration, as_known: Duration) {
        let start = Instant::now();
        loop {
            let (Activity { calls, is_known, since }, now) = (*self.0.lock(), Instant::now());
            let from = if calls > 0 { now } else { since.max(start) };
            let deadline = from + if is_known { as_known } else { as_stranger };
            if deadline <= now {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.0.lock();
        activity.calls -= 1;
        activity.since = Instant::now();
    }
}
