//! Runs the judge or a replay on a background thread, and forwards its messages and consent requests to the screen as events.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context as _, Result, anyhow};

use crate::environment::Context;
use crate::events::{ConsentRequest, EventHandler, Level, ProgressCallback};

pub enum WorkerEvent<T> {
    Message(Level, String),
    ConsentPrompt(ConsentPrompt),
    Output(T),
    /// The last event of every worker.
    Finished(Result<()>),
}

/// A consent request that blocks the worker until it is answered. Dropping it denies consent.
pub struct ConsentPrompt {
    pub text: String,
    reply_sender: Sender<bool>,
}

impl ConsentPrompt {
    pub fn send_answer(self, is_granted: bool) {
        // Sending fails only if the worker has already finished.
        let _ = self.reply_sender.send(is_granted);
    }
}

/// Dropping a worker cancels its remaining judge requests, without waiting for those in flight.
pub struct BackgroundWorker<T> {
    events: Receiver<WorkerEvent<T>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T: Send + 'static> BackgroundWorker<T> {
    /// Runs `task`, which passes each output to its second argument. Until the first output, messages and consent
    /// requests go to `terminal`, if given.
    pub fn spawn(
        context: &Context,
        terminal: Option<Arc<dyn EventHandler>>,
        task: impl FnOnce(&Context, &dyn Fn(T)) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let ((sender, events), is_cancelled) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let handler = Arc::new(WorkerEventHandler {
            sender,
            terminal,
            has_output: AtomicBool::default(),
            printed_warnings: Mutex::default(),
            is_cancelled: Arc::clone(&is_cancelled),
        });
        let context = Context { event_handler: handler.clone(), ..context.clone() };
        let run_task = move || {
            let result = task(&context, &|output| handler.send_output(output));
            handler.send_event(WorkerEvent::Finished(result));
        };
        thread::Builder::new().spawn(run_task).context("cannot start a background thread")?;
        Ok(Self { events, is_cancelled })
    }

    /// Blocks until the first output of a worker that has a `terminal`. `None` if it finishes without output.
    pub fn wait_for_first_output(&self) -> Result<Option<T>> {
        loop {
            match self.events.recv().unwrap_or_else(|_| Self::create_disconnect_event()) {
                WorkerEvent::Output(output) => return Ok(Some(output)),
                WorkerEvent::Finished(result) => return result.map(|()| None),
                WorkerEvent::Message(..) | WorkerEvent::ConsentPrompt(_) => {}
            }
        }
    }

    pub fn poll_event(&self) -> Option<WorkerEvent<T>> {
        match self.events.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Self::create_disconnect_event()),
        }
    }

    fn create_disconnect_event() -> WorkerEvent<T> {
        WorkerEvent::Finished(Err(anyhow!("the background thread ended unexpectedly")))
    }
}

impl<T> Drop for BackgroundWorker<T> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

struct WorkerEventHandler<T> {
    sender: Sender<WorkerEvent<T>>,
    terminal: Option<Arc<dyn EventHandler>>,
    has_output: AtomicBool,
    /// Warnings that went to `terminal`. They are sent again after the first output, since the screen covers them.
    printed_warnings: Mutex<Vec<(Level, String)>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T> WorkerEventHandler<T> {
    fn get_active_terminal(&self) -> Option<&dyn EventHandler> {
        self.terminal.as_deref().filter(|_| !self.has_output.load(Ordering::Relaxed))
    }

    fn lock_printed_warnings(&self) -> MutexGuard<'_, Vec<(Level, String)>> {
        self.printed_warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send_event(&self, event: WorkerEvent<T>) {
        // Sending fails only after the screen has dropped the worker.
        let _ = self.sender.send(event);
    }

    fn send_output(&self, output: T) {
        self.has_output.store(true, Ordering::Relaxed);
        self.send_event(WorkerEvent::Output(output));
        for (level, message) in self.lock_printed_warnings().drain(..) {
            self.send_event(WorkerEvent::Message(level, message));
        }
    }
}

impl<T: Send> EventHandler for WorkerEventHandler<T> {
    fn emit(&self, level: Level, message: String) {
        let Some(terminal) = self.get_active_terminal() else {
            return self.send_event(WorkerEvent::Message(level, message));
        };
        if matches!(level, Level::Warning(_)) {
            self.lock_printed_warnings().push((level, message.clone()));
        }
        terminal.emit(level, message);
    }

    fn request_consent(&self, request: &ConsentRequest, question: &str) -> Option<bool> {
        if let Some(terminal) = self.get_active_terminal() {
            return terminal.request_consent(request, question);
        }
        let (reply_sender, reply_receiver) = mpsc::channel();
        self.send_event(WorkerEvent::ConsentPrompt(ConsentPrompt {
            text: question.to_owned(),
            reply_sender,
        }));
        Some(reply_receiver.recv().unwrap_or(false))
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    fn start_progress(&self, label: &str, unit: Option<&str>) -> ProgressCallback {
        match self.get_active_terminal() {
            Some(terminal) => terminal.start_progress(label, unit),
            None => Box::new(|_, _| {}),
        }
    }
}
