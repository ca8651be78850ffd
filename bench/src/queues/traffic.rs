//! One run: for each queue, a publisher that keeps its window full, and a consumer that acknowledges each message.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use hdrhistogram::Histogram;
use quayside_test_cluster::cpu_seconds;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::audit::Audit;
use super::broker::{Broker, NODES, Rig};
use super::client::{Consumer, Protocol, Publisher, amqp::Amqp, grpc::Grpc, nats::Nats};
use super::metronome::{Metronome, Schedule};
use super::window::Window;
use super::workload::Shape;

/// A run fails once nothing has been sent or received for this long.
const STALL_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Sent(u64),
}

#[derive(Clone, Copy)]
pub enum Roles {
    Both(Until),
    Publisher(Until),
    /// Takes what an earlier run left in the same lanes.
    Consumer,
}

#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// Messages a second, from the first send until the last is both confirmed and received.
    pub rate: f64,
    /// The median and the 99th percentile, where they were measured.
    pub confirm_ms: Option<[f64; 2]>,
    pub end_to_end_ms: Option<[f64; 2]>,
    pub client_cores: f64,
    pub broker_cores: f64,
}

/// What the publisher and the consumer of one queue share.
pub struct Lane {
    queue: String,
    shape: Shape,
    audit: RefCell<Audit>,
    schedule: Cell<Option<Schedule>>,
    all_confirmed: Cell<bool>,
    publisher_ended: Notify,
}

impl Lane {
    pub fn new(queue: &str, shape: Shape) -> Rc<Lane> {
        Rc::new(Lane {
            queue: queue.to_owned(),
            shape,
            audit: RefCell::new(Audit::new(shape.body_bytes)),
            schedule: Cell::new(None),
            all_confirmed: Cell::new(false),
            publisher_ended: Notify::new(),
        })
    }

    fn sent(&self) -> u64 {
        self.audit.borrow().sent()
    }

    fn received(&self) -> u64 {
        self.audit.borrow().received()
    }
}

type Delays = Rc<RefCell<Histogram<u64>>>;

fn new_delays() -> anyhow::Result<Delays> {
    Ok(Rc::new(RefCell::new(Histogram::new(3)?)))
}

fn record(delays: &mut Histogram<u64>, from: Instant, to: Instant) -> anyhow::Result<()> {
    Ok(delays.record((to - from).as_micros() as u64)?)
}

fn percentiles_ms(delays_us: &Delays) -> Option<[f64; 2]> {
    let delays_us = delays_us.borrow();
    (!delays_us.is_empty()).then(|| [0.5, 0.99].map(|share| delays_us.value_at_quantile(share) as f64 / 1e3))
}

pub async fn run(rig: &Rig, lanes: &[Rc<Lane>], roles: Roles) -> anyhow::Result<Figures> {
    match rig.broker {
        Broker::Rabbitmq | Broker::Quayside => run_over::<Amqp>(rig, lanes, roles).await,
        Broker::Nats => run_over::<Nats>(rig, lanes, roles).await,
        Broker::QuaysideGrpc => run_over::<Grpc>(rig, lanes, roles).await,
    }
}

async fn run_over<P: Protocol>(rig: &Rig, lanes: &[Rc<Lane>], roles: Roles) -> anyhow::Result<Figures> {
    let queues: Vec<_> = lanes.iter().map(|lane| lane.queue.clone()).collect();
    let (mut publishers, mut consumers) = (Vec::new(), Vec::new());
    let leaders = rig.leaders(&queues).await?;
    // A backlog starts to flow as soon as its consumer connects.
    let mut meter = Meter::start(rig)?;
    for (lane, leaders) in lanes.iter().zip(leaders) {
        let address = |leader| rig.address((leader + usize::from(lane.shape.through_follower)) % NODES);
        if let Roles::Both(until) | Roles::Publisher(until) = roles {
            let publisher = P::publisher(&address(leaders.publishing)?, &lane.queue, lane.shape).await?;
            publishers.push((publisher, lane.clone(), until));
        }
        if let Roles::Both(_) | Roles::Consumer = roles {
            consumers.push((P::consumer(&address(leaders.consuming)?, &lane.queue).await?, lane.clone()));
        }
    }
    if !publishers.is_empty() {
        meter = Meter::start(rig)?;
    }
    let (confirms_us, end_to_end_us) = (new_delays()?, new_delays()?);
    let mut tasks = JoinSet::new();
    for (publisher, lane, until) in publishers {
        let confirms_us = confirms_us.clone();
        tasks.spawn_local(async move { publish(publisher, &lane, until, &confirms_us).await.map(|()| None) });
    }
    for (consumer, lane) in consumers {
        let delays_us = end_to_end_us.clone();
        tasks.spawn_local(async move { consume(consumer, &lane, &delays_us).await.map(Some) });
    }
    let consumers = watch(tasks, lanes).await?;
    let figures = Figures {
        confirm_ms: percentiles_ms(&confirms_us),
        end_to_end_ms: percentiles_ms(&end_to_end_us),
        ..meter.stop(lanes.iter().map(|lane| lane.sent()).sum())?
    };
    for consumer in consumers.into_iter().flatten() {
        tokio::time::timeout(STALL_LIMIT, consumer.finish()).await.context("a consumer cannot finish")??;
    }
    Ok(figures)
}

/// Waits for the tasks. A lost message shows here, as a consumer that waits in vain.
async fn watch<T: 'static>(
    mut tasks: JoinSet<anyhow::Result<T>>,
    lanes: &[Rc<Lane>],
) -> anyhow::Result<Vec<T>> {
    let total = |count: fn(&Lane) -> u64| lanes.iter().map(|lane| count(lane)).sum::<u64>();
    let mut outputs = Vec::new();
    loop {
        let (sent, received) = (total(Lane::sent), total(Lane::received));
        match tokio::time::timeout(STALL_LIMIT, tasks.join_next()).await {
            Ok(Some(output)) => outputs.push(output??),
            Ok(None) => return Ok(outputs),
            Err(_) if (sent, received) != (total(Lane::sent), total(Lane::received)) => {}
            Err(_) => {
                bail!("nothing moved for {STALL_LIMIT:?}, with {sent} messages sent and {received} received")
            }
        }
    }
}

async fn publish(
    mut publisher: impl Publisher,
    lane: &Lane,
    until: Until,
    delays_us: &Delays,
) -> anyhow::Result<()> {
    let mut metronome = lane.shape.per_second.map(Metronome::start).transpose()?;
    lane.schedule.set(metronome.as_ref().map(|metronome| metronome.schedule));
    let (started, mut window, mut confirms) = (Instant::now(), Window::default(), Vec::new());
    loop {
        let now = Instant::now();
        for confirm in confirms.drain(..) {
            let delays_us = &mut delays_us.borrow_mut();
            window.confirm(confirm, |due| record(delays_us, due, now))?;
        }
        // A paced message is late from when it was due, so a stall counts against all that it held up.
        let due = || lane.schedule.get().map_or(now, |schedule| schedule.due(lane.sent()));
        let has_more = || match until {
            Until::Elapsed(duration) => due() < started + duration,
            Until::Sent(count) => lane.sent() < count,
        };
        while window.unconfirmed < lane.shape.window && has_more() && due() <= now {
            window.push(due());
            publisher.send(&lane.audit.borrow_mut().next_body());
        }
        if window.unconfirmed == 0 && !has_more() {
            break;
        }
        match &mut metronome {
            None => publisher.exchange(&mut confirms).await?,
            Some(metronome) => tokio::select! {
                biased;
                exchanged = publisher.exchange(&mut confirms) => exchanged?,
                ticked = metronome.tick() => ticked?,
            },
        }
    }
    lane.all_confirmed.set(true);
    lane.publisher_ended.notify_one();
    Ok(())
}

async fn consume<C: Consumer>(mut consumer: C, lane: &Lane, delays_us: &Delays) -> anyhow::Result<C> {
    let mut take = |body: &[u8]| {
        let number = lane.audit.borrow_mut().receive(body)?;
        match lane.schedule.get() {
            Some(schedule) => record(&mut delays_us.borrow_mut(), schedule.due(number), Instant::now()),
            None => Ok(()),
        }
    };
    while !lane.all_confirmed.get() || lane.received() < lane.sent() {
        tokio::select! {
            biased;
            received = consumer.receive(&mut take) => received?,
            () = lane.publisher_ended.notified() => {}
        }
    }
    Ok(consumer)
}

/// Time, and the CPU time of this process and of the broker's.
struct Meter<'a> {
    rig: &'a Rig,
    cpu_seconds: [f64; 2],
    started: Instant,
}

impl Meter<'_> {
    fn start(rig: &Rig) -> anyhow::Result<Meter<'_>> {
        let used = |ids: &[u32]| {
            ids.iter().map(|&id| cpu_seconds(id)).sum::<Option<f64>>().context("a node has died")
        };
        let cpu_seconds = [used(&[std::process::id()])?, used(&rig.process_ids())?];
        Ok(Meter { rig, cpu_seconds, started: Instant::now() })
    }

    fn stop(self, messages: u64) -> anyhow::Result<Figures> {
        let seconds = self.started.elapsed().as_secs_f64();
        let after = Meter::start(self.rig)?.cpu_seconds;
        let [client_cores, broker_cores] = [0, 1].map(|who| (after[who] - self.cpu_seconds[who]) / seconds);
        Ok(Figures { rate: messages as f64 / seconds, client_cores, broker_cores, ..Figures::default() })
    }
}
