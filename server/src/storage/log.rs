//! An append-only log of records, with group commit.
//!
//! [`Log::append`] only queues a record. One worker writes and syncs whatever queued during its
//! previous sync, with no timer. A failed write or sync is final: the disk's state is then unknown,
//! so nothing is retried and nothing later is reported as durable.

use std::mem;
use std::sync::Arc;

use paddock_platform::Worker;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

use super::record::HEADER_BYTES;
use super::segment::{self, FIRST_RECORD, Tail, Writer};
use super::{DataDir, Doing, OpenFile, StorageError};
use crate::encoding;

/// How many discarded segments are kept to be written again. It is what one purge frees by default.
const MAX_SPARES: usize = 5;

/// Where a record lies. Later records compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub segment: u64,
    pub offset: u32,
    pub len: u32,
}

impl Position {
    /// Where the record ends, as one number that rises through the whole log.
    pub fn log_offset(self) -> u64 {
        self.segment << 32 | u64::from(self.offset + self.len)
    }
}

type OnDurable = Box<dyn FnOnce(Result<(), StorageError>) + Send>;

pub struct Log {
    dir: Arc<DataDir>,
    queue: Mutex<Queue>,
    /// The segment being written, or the failure that ended the log. Only `syncer` locks it.
    active: Mutex<Result<Writer, StorageError>>,
    /// Every segment below this number has been made.
    made_below: Mutex<u64>,
    /// A sync takes about twice as long if the disk must find new blocks for it.
    spares: Mutex<Vec<OpenFile>>,
    syncer: Arc<dyn Worker>,
    /// Makes, reads and removes segments, so that `syncer` never waits for that.
    janitor: Arc<dyn Worker>,
}

struct Queue {
    /// The records that the next sync takes. All but the last run end their segments.
    full: Vec<Run>,
    last: Run,
    waiting: Vec<OnDurable>,
    /// Whether `syncer` has a job that will look at the queue again.
    scheduled: bool,
    /// Every record before this one is durable.
    durable_before: Position,
    unsynced_bytes: usize,
}

/// Consecutive records of one segment.
struct Run {
    segment: u64,
    offset: u32,
    bytes: Vec<u8>,
}

impl Run {
    fn end(&self) -> Position {
        Position { segment: self.segment, offset: self.offset + self.bytes.len() as u32, len: 0 }
    }

    fn starting_at(Position { segment, offset, .. }: Position) -> Self {
        Self { segment, offset, bytes: Vec::new() }
    }

    fn put(&mut self, dir: &DataDir, fill: impl FnOnce(&mut Vec<u8>)) -> Position {
        let start = self.end();
        segment::place(dir, self.segment, start.offset).put(&mut self.bytes, self.offset, fill);
        Position { len: self.end().offset - start.offset, ..start }
    }
}

impl Log {
    /// Opens the log and passes each of its records to `replay`. It blocks.
    pub fn open(
        dir: Arc<DataDir>,
        syncer: Arc<dyn Worker>,
        janitor: Arc<dyn Worker>,
        replay: impl FnMut(Position, &[u8]) -> Result<(), String>,
    ) -> Result<Arc<Self>, StorageError> {
        let Tail { segment, offset, file } = segment::recover(&dir, replay)?;
        let end = Position { segment, offset, len: 0 };
        let queue = Queue {
            full: Vec::new(),
            last: Run::starting_at(end),
            waiting: Vec::new(),
            scheduled: false,
            durable_before: end,
            unsynced_bytes: 0,
        };
        let made_below = segment::list(&dir)?.last().map_or(0, |last| last + 1).into();
        let active = Ok(Writer::new(segment, file)).into();
        let (queue, spares) = (queue.into(), Mutex::default());
        let log = Arc::new(Self { dir, queue, active, made_below, spares, syncer, janitor });
        log.prepare(segment + 1);
        Ok(log)
    }

    /// Queues a record. It is written with the next [`Log::on_durable`].
    pub fn append(&self, record: &impl Serialize) -> Position {
        let queue = &mut *self.queue.lock();
        if queue.last.end().offset >= segment::capacity(queue.last.segment) {
            queue.unsynced_bytes += queue.last.put(&self.dir, |_| {}).len as usize;
            let next = Position { segment: queue.last.segment + 1, offset: FIRST_RECORD, len: 0 };
            queue.full.push(mem::replace(&mut queue.last, Run::starting_at(next)));
        }
        let position = queue.last.put(&self.dir, |out| encoding::encode_into(out, record));
        queue.unsynced_bytes += position.len as usize;
        position
    }

    /// Calls `done`, from another thread, once every record appended so far is durable.
    pub fn on_durable(
        self: &Arc<Self>,
        done: impl FnOnce(Result<(), StorageError>) + Send + 'static,
    ) {
        let mut queue = self.queue.lock();
        queue.waiting.push(Box::new(done));
        if !mem::replace(&mut queue.scheduled, true) {
            drop(queue);
            let log = self.clone();
            self.syncer.submit(Box::new(move || while log.sync_once() {}));
        }
    }

    /// Waits until every record appended so far is durable.
    pub async fn durable(self: &Arc<Self>) -> Result<(), StorageError> {
        let (done, result) = oneshot::channel();
        self.on_durable(|synced| drop(done.send(synced)));
        result.await.map_err(std::io::Error::other).doing("sync", self.dir.log.path())?
    }

    pub fn durable_before(&self) -> Position {
        self.queue.lock().durable_before
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.queue.lock().unsynced_bytes
    }

    /// Reads durable records, given in order. The read is queued at once, so a later
    /// [`Log::discard_before`] cannot overtake it.
    pub fn read<T: for<'a> serde::Deserialize<'a> + Send + 'static>(
        &self,
        positions: Vec<Position>,
    ) -> impl Future<Output = std::io::Result<Vec<T>>> + use<T> {
        let dir = self.dir.clone();
        let read = self.janitor.run(move || {
            let mut records = Vec::new();
            for positions in positions.chunk_by(|a, b| a.segment == b.segment) {
                let file = dir.log.open_file(&segment::name(positions[0].segment))?;
                for position in positions {
                    records.push(read_record(&dir, &file, *position)?);
                }
            }
            Ok::<_, StorageError>(records)
        });
        async { Ok(read.await??) }
    }

    /// Removes the segments that lie wholly before `keep`, in the background.
    pub fn discard_before(self: &Arc<Self>, keep: Position) {
        let log = self.clone();
        self.janitor.submit(Box::new(move || {
            // Oldest first and one by one, so that a crash leaves no gap.
            let removed = segment::list(&log.dir).and_then(|segments| {
                let mut old = segments.into_iter().filter(|segment| *segment < keep.segment);
                old.try_for_each(|segment| log.discard(&segment::name(segment)))
            });
            if let Err(error) = removed {
                tracing::warn!("an old part of the log stays until the next snapshot: {error}");
            }
        }));
    }

    fn discard(&self, name: &str) -> Result<(), StorageError> {
        if self.spares.lock().len() >= MAX_SPARES {
            return self.dir.log.remove(name);
        }
        self.dir.log.withdraw(name).map(|spare| self.spares.lock().push(spare))
    }

    /// Writes and syncs the queue. Returns whether to do so again.
    fn sync_once(self: &Arc<Self>) -> bool {
        let mut queue = self.queue.lock();
        let next = Run::starting_at(queue.last.end());
        let last = mem::replace(&mut queue.last, next);
        let (full, waiting) = (mem::take(&mut queue.full), mem::take(&mut queue.waiting));
        let bytes = queue.unsynced_bytes;
        drop(queue);

        let result = {
            let active = &mut *self.active.lock();
            if let Ok(writer) = active
                && let Err(error) = self.write(writer, &full, &last)
            {
                *active = Err(error);
            }
            active.as_ref().map(drop).map_err(Clone::clone)
        };

        let mut queue = self.queue.lock();
        queue.unsynced_bytes -= bytes;
        if result.is_ok() {
            queue.durable_before = last.end();
        }
        queue.scheduled = !queue.waiting.is_empty();
        let again = queue.scheduled;
        drop(queue);
        waiting.into_iter().for_each(|done| done(result.clone()));
        again
    }

    fn write(
        self: &Arc<Self>,
        writer: &mut Writer,
        full: &[Run],
        last: &Run,
    ) -> Result<(), StorageError> {
        for run in full {
            let next = run.segment + 1;
            self.make(next)?;
            writer.append(run.offset, &run.bytes)?;
            *writer = Writer::new(next, self.dir.log.open_file(&segment::name(next))?);
            self.prepare(next + 1);
        }
        writer.append(last.offset, &last.bytes)
    }

    /// Makes a segment ahead of its use. If that fails, the writer tries again and reports it.
    fn prepare(self: &Arc<Self>, segment: u64) {
        let log = self.clone();
        self.janitor.submit(Box::new(move || drop(log.make(segment))));
    }

    fn make(&self, segment: u64) -> Result<(), StorageError> {
        let mut made_below = self.made_below.lock();
        while *made_below <= segment {
            let spare = self.spares.lock().pop();
            segment::create(&self.dir, *made_below, spare)?;
            *made_below += 1;
        }
        Ok(())
    }
}

fn read_record<T: for<'a> serde::Deserialize<'a>>(
    dir: &DataDir,
    file: &OpenFile,
    Position { segment, offset, len }: Position,
) -> Result<T, StorageError> {
    let bytes = file.read(offset.into(), len as usize)?;
    if segment::place(dir, segment, offset).record(&bytes).is_none() {
        let problem = format!("the record at byte {offset} fails its checksum");
        return Err(StorageError::damaged(&file.path, problem));
    }
    encoding::decode(&bytes[HEADER_BYTES..])
        .map_err(|error| StorageError::damaged(&file.path, error))
}
