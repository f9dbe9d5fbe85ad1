//! The write-ahead log (WAL): an append-only sequence of records, with group commit.
//!
//! [`Wal::append`] only queues a record, and [`Wal::on_durable`] asks for an fsync. One thread
//! writes and fsyncs whatever was queued during its previous fsync. So batches grow with the load,
//! and no timer delays a lone record. A second thread creates segments ahead of their use and
//! discards old ones, so that an fsync does not queue behind that. A third reads old records, so
//! that a read waits for no fsync.
//!
//! A failed write or fsync is final. The state of the disk is then unknown, so nothing is retried
//! and no later record is reported as durable.

use std::sync::Arc;
use std::{io, mem};

use paddock_platform::{Clock, Worker};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::data_dir::DataDir;
use super::error::{Doing, StorageError};
use super::file::{BlockingFile, OpenFile};
use super::fsync_timer::FsyncTimer;
use super::identity::MemberId;
use super::recovery::{Tail, recover};
use super::segment::{self, FIRST_RECORD, Position, Writer};
use super::segments::Segments;
use crate::encoding;

type OnDurable = Box<dyn FnOnce(Result<(), StorageError>) + Send>;

#[derive(Clone)]
pub struct WalThreads {
    /// Writes and fsyncs records.
    pub fsync: Arc<dyn Worker>,
    /// Reads records.
    pub read: Arc<dyn Worker>,
    /// Creates, closes and discards segments.
    pub segments: Arc<dyn Worker>,
}

impl WalThreads {
    pub async fn stop(&self) {
        // Each thread gives jobs only to those after it.
        for thread in [&self.fsync, &self.read, &self.segments] {
            thread.stop().await;
        }
    }
}

/// An open WAL.
pub struct Wal {
    dir: Arc<DataDir>,
    member: MemberId,
    queue: Mutex<Queue>,
    /// The segment that is being written, or the failure that ended the WAL. Only the fsync thread
    /// locks it.
    active: Mutex<Result<Writer, StorageError>>,
    segments: Arc<Segments>,
    threads: WalThreads,
    pub fsync_timer: Arc<FsyncTimer>,
}

/// The records that the next group commit will write, and the callers who wait for it.
struct Queue {
    /// Queued runs that fill their segments. Each ends with its segment's end marker.
    full: Vec<Run>,
    /// The queued run in the newest segment, to which records are appended.
    last: Run,
    waiting: Vec<OnDurable>,
    /// Whether the fsync thread has a job that will look at this queue again.
    is_scheduled: bool,
    /// Every record before this point is durable.
    durable_before: Position,
    /// The length of the records that are queued or are being written.
    pending_bytes: usize,
}

/// Consecutive records of one segment, which go to the disk in one write.
struct Run {
    segment: u64,
    offset: u32,
    bytes: Vec<u8>,
}

impl Run {
    fn starting_at(Position { segment, offset, .. }: Position) -> Self {
        Self { segment, offset, bytes: Vec::new() }
    }

    fn end(&self) -> Position {
        Position::point(self.segment, self.offset + self.bytes.len() as u32)
    }

    /// Adds a record, whose payload `fill` appends to the buffer.
    fn push(&mut self, member: MemberId, fill: impl FnOnce(&mut Vec<u8>)) -> Position {
        let start = self.end();
        // A run is written only after the run before it has been fsynced. So by the time that this
        // record reaches the disk, the file is durable up to the start of this run.
        let durable = self.offset;
        segment::place(member, self.segment, start.offset).put(&mut self.bytes, durable, fill);
        Position { len: self.end().offset - start.offset, ..start }
    }
}

impl Wal {
    /// Opens the WAL and passes each of its records to `replay`. This call blocks. Nothing may be
    /// appended before [`Wal::fsync_recovered`] has returned.
    pub fn open(
        dir: Arc<DataDir>,
        threads: WalThreads,
        clock: Arc<dyn Clock>,
        replay: impl FnMut(Position, &[u8]) -> Result<(), String>,
    ) -> Result<Arc<Self>, StorageError> {
        let Tail { end, file } = recover(&dir, replay)?;
        let queue = Queue {
            full: Vec::new(),
            last: Run::starting_at(end),
            waiting: Vec::new(),
            is_scheduled: false,
            durable_before: end,
            pending_bytes: 0,
        };
        let segments = Arc::new(Segments::find(dir.clone(), threads.segments.clone())?);
        let writer = Writer::new(end.segment, OpenFile::new(file, &threads.segments));
        let wal = Arc::new(Self {
            member: dir.member(),
            dir,
            queue: Mutex::new(queue),
            active: Mutex::new(Ok(writer)),
            segments,
            threads,
            fsync_timer: Arc::new(FsyncTimer::new(clock)),
        });
        wal.segments.create_in_background(end.segment + 1);
        Ok(wal)
    }

    /// Makes all that [`Wal::open`] has found durable. A killed process may have left records, or
    /// the name of a segment, that are visible but not durable. The two fsyncs run side by side.
    pub async fn fsync_recovered(self: &Arc<Self>) -> Result<(), StorageError> {
        let wal = self.clone();
        let tail = self.threads.fsync.run(move || match &*wal.active.lock() {
            Ok(writer) => writer.fsync(),
            Err(failure) => Err(failure.clone()),
        });
        let dir = self.dir.clone();
        let folder = self.threads.read.run(move || dir.wal.fsync());
        tail.await.doing("sync", self.dir.wal.path())??;
        folder.await.doing("sync", self.dir.wal.path())?
    }

    /// Queues a record. The record is written at the latest after the next [`Wal::on_durable`].
    pub fn append(&self, record: &impl Serialize) -> Position {
        let queue = &mut *self.queue.lock();
        // Each new segment costs three fsyncs. So a burst does not run through all the small ones
        // in one group commit, but overfills the second.
        let capacity = if queue.full.is_empty() {
            segment::capacity(queue.last.segment)
        } else {
            segment::MAX_CAPACITY
        };
        if queue.last.end().offset >= capacity {
            let end_marker = queue.last.push(self.member, |_| {});
            queue.pending_bytes += end_marker.len as usize;
            let next = Run::starting_at(Position::point(queue.last.segment + 1, FIRST_RECORD));
            queue.full.push(mem::replace(&mut queue.last, next));
        }
        let position = queue.last.push(self.member, |out| encoding::encode_into(out, record));
        queue.pending_bytes += position.len as usize;
        position
    }

    /// Calls `done`, on the fsync thread, once every record that has been appended so far is
    /// durable.
    pub fn on_durable(
        self: &Arc<Self>,
        done: impl FnOnce(Result<(), StorageError>) + Send + 'static,
    ) {
        self.on_next_fsync(done);
        self.start_fsync();
    }

    /// Sees to it that an fsync follows, if anyone waits for one.
    pub fn start_fsync(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        if queue.is_scheduled || queue.waiting.is_empty() {
            return;
        }
        queue.is_scheduled = true;
        self.fsync_timer.begin();
        drop(queue);
        let wal = self.clone();
        self.threads.fsync.submit(Box::new(move || while wal.group_commit() {}));
    }

    /// Like [`Wal::on_durable`], but [`Wal::start_fsync`] must follow.
    pub fn on_next_fsync(&self, done: impl FnOnce(Result<(), StorageError>) + Send + 'static) {
        self.queue.lock().waiting.push(Box::new(done));
    }

    /// Waits until every record that has been appended so far is durable.
    pub async fn durable(self: &Arc<Self>) -> Result<(), StorageError> {
        let (done, result) = oneshot::channel();
        self.on_durable(|outcome| drop(done.send(outcome)));
        result.await.map_err(io::Error::other).doing("sync", self.dir.wal.path())?
    }

    /// The point before which every record is durable.
    pub fn durable_before(&self) -> Position {
        self.queue.lock().durable_before
    }

    /// The length of the records that still wait for an fsync. The queue has no limit of its own,
    /// so callers use this for backpressure.
    pub fn pending_bytes(&self) -> usize {
        self.queue.lock().pending_bytes
    }

    /// Reads the durable records at `positions`, which must be in order.
    ///
    /// The read is queued before this returns, so a later [`Wal::discard_before`] cannot overtake
    /// it.
    pub fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        positions: Vec<Position>,
    ) -> impl Future<Output = io::Result<Vec<T>>> + use<T> {
        let dir = self.dir.clone();
        let read = self.threads.read.run(move || dir.stop_on_error(read_records(&dir, &positions)));
        async { Ok(read.await??) }
    }

    /// Discards the segments that lie wholly before `keep`, in the background. It first waits until
    /// the records that have been appended so far are durable, since they explain the loss.
    pub fn discard_before(self: &Arc<Self>, keep: Position) {
        self.segments.mark_unwanted_below(keep.segment);
        let segments = self.segments.clone();
        let WalThreads { read, segments: segments_thread, .. } = self.threads.clone();
        self.on_durable(move |fsynced| {
            if fsynced.is_ok() {
                // The job passes through the read thread, so that it overtakes no read.
                let discard = Box::new(move || segments.discard_below(keep.segment));
                read.submit(Box::new(move || segments_thread.submit(discard)));
            }
        });
    }

    /// The room that is still taken by the segments that are being discarded.
    pub fn discarding_bytes(&self) -> u64 {
        self.segments.unwanted_bytes()
    }

    /// Writes and fsyncs all that is queued, and tells the callers who waited for it. Returns
    /// whether more callers have begun to wait meanwhile.
    fn group_commit(&self) -> bool {
        let mut queue = self.queue.lock();
        let next = Run::starting_at(queue.last.end());
        let last = mem::replace(&mut queue.last, next);
        let full = mem::take(&mut queue.full);
        let waiting = mem::take(&mut queue.waiting);
        let taken_bytes = queue.pending_bytes;
        // Appends go on during the fsync, and make up the next group.
        drop(queue);

        let result = self.write_unless_failed(&full, &last);

        let mut queue = self.queue.lock();
        queue.pending_bytes -= taken_bytes;
        if result.is_ok() {
            debug_assert!(last.end() >= queue.durable_before, "groups are written in order");
            queue.durable_before = last.end();
        }
        let has_more = !queue.waiting.is_empty();
        queue.is_scheduled = has_more;
        self.fsync_timer.finish(taken_bytes > 0);
        if has_more {
            self.fsync_timer.begin();
        }
        drop(queue);

        for done in waiting {
            done(result.clone());
        }
        has_more
    }

    /// Writes and fsyncs runs. The first failure is kept, and is the result of every later call.
    fn write_unless_failed(&self, full: &[Run], last: &Run) -> Result<(), StorageError> {
        let mut active = self.active.lock();
        let writer = active.as_mut().map_err(|failure| failure.clone())?;
        let result = self.dir.stop_on_error(self.write(writer, full, last));
        if let Err(failure) = &result {
            *active = Err(failure.clone());
        }
        result
    }

    fn write(&self, writer: &mut Writer, full: &[Run], last: &Run) -> Result<(), StorageError> {
        for run in full {
            let next = run.segment + 1;
            // The run's end marker promises recovery that the next segment exists.
            self.segments.create_up_to(next)?;
            writer.append(run.offset, &run.bytes)?;
            let file = self.dir.wal.open_file(&segment::name(next))?;
            *writer = Writer::new(next, OpenFile::new(file, &self.threads.segments));
            self.segments.create_in_background(next + 1);
            // The disk has shown that it does not hang.
            self.fsync_timer.begin();
        }
        writer.append(last.offset, &last.bytes)
    }
}

fn read_records<T: DeserializeOwned>(
    dir: &DataDir,
    positions: &[Position],
) -> Result<Vec<T>, StorageError> {
    let member = dir.member();
    let mut records = Vec::new();
    for in_segment in positions.chunk_by(|a, b| a.segment == b.segment) {
        let file = dir.wal.open_file(&segment::name(in_segment[0].segment))?;
        for position in in_segment {
            records.push(read_record(&file, member, *position)?);
        }
    }
    Ok(records)
}

fn read_record<T: DeserializeOwned>(
    file: &BlockingFile,
    member: MemberId,
    Position { segment, offset, len }: Position,
) -> Result<T, StorageError> {
    let bytes = file.read(offset.into(), len as usize)?;
    let Some((_, payload)) = segment::place(member, segment, offset).record(&bytes) else {
        let problem = format!("the record at byte {offset} fails its checksum");
        return Err(StorageError::damaged(&file.path, problem));
    };
    encoding::decode(payload).map_err(|error| StorageError::damaged(&file.path, error))
}
