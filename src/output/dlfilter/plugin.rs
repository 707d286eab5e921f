//! A loaded filter, and the calls into it.

use std::ffi::{OsStr, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::rc::Rc;

use libloading::os::unix::{Library, RTLD_NOW};

use super::abi::{CSample, Callbacks, FilterEvent, Handle, StartFn, StopFn};
use super::callbacks::CALLBACKS;
use super::capture::Capture;
use super::context::{FilterContext, FilterSubject};
use super::samples::Buffers;
use super::{DlfilterError, Selected};
use crate::decode::Session;
use crate::synth::Sample;

/// Where distributions install perf's helpers.
const PERF_FOLDERS: [&str; 2] = ["/usr/libexec/perf-core", "/usr/lib/perf-core"];

pub struct Plugin<'a> {
    path: PathBuf,
    start: Option<StartFn>,
    stop: Option<StopFn>,
    pub early: Option<FilterEvent>,
    pub late: Option<FilterEvent>,
    /// The filter's own, which `start` sets.
    data: *mut c_void,
    /// Shared with the filter, which may keep the pointer that `start` got. It is never cloned.
    context: Rc<FilterContext<'a>>,
    buffers: Buffers,
    capture: Capture,
    /// The first error that the filter returned. It is not called for samples after that.
    pub failure: Option<DlfilterError>,
}

// SAFETY: the pointers lead to the filter's data and to our own, and none of it is tied to a thread.
unsafe impl Send for Plugin<'_> {}

/// A bare name is looked for here, then among perf's filters, and then by the dynamic linker.
fn locate(name: &Path) -> PathBuf {
    let perf = std::env::var_os("PERF_EXEC_PATH").map(PathBuf::from).into_iter().chain(PERF_FOLDERS.map(PathBuf::from));
    let folders = [PathBuf::from(".")].into_iter().chain(perf.map(|folder| folder.join("dlfilters")));
    let is_bare = name.file_name() == Some(OsStr::new(name));
    folders.map(|folder| folder.join(name)).find(|path| is_bare && path.exists()).unwrap_or_else(|| name.to_owned())
}

impl<'a> Plugin<'a> {
    pub fn load(name: &Path, context: FilterContext<'a>) -> Result<Plugin<'a>, DlfilterError> {
        let path = locate(name);
        // Before loading, when C++ binds its streams.
        let capture = Capture::start().map_err(|error| DlfilterError::Load(path.clone(), error.to_string()))?;
        // SAFETY: the user asked to run this code, and it has these names only with the types of the interface.
        // It is never unloaded, so its functions stay valid.
        let plugin = unsafe {
            let library =
                Library::open(Some(&path), RTLD_NOW).map_err(|e| DlfilterError::Load(path.clone(), e.to_string()))?;
            let library = std::mem::ManuallyDrop::new(library);
            if let Ok(callbacks) = library.get::<*mut Callbacks>(b"perf_dlfilter_fns") {
                (*callbacks).write(CALLBACKS);
            }
            Plugin {
                start: library.get(b"start").ok().map(|function| *function),
                stop: library.get(b"stop").ok().map(|function| *function),
                early: library.get(b"filter_event_early").ok().map(|function| *function),
                late: library.get(b"filter_event").ok().map(|function| *function),
                path,
                data: null_mut(),
                context: Rc::new(context),
                buffers: Buffers::default(),
                capture,
                failure: None,
            }
        };
        let is_filter = plugin.early.or(plugin.late).is_some() || plugin.start.is_some() || plugin.stop.is_some();
        if is_filter { Ok(plugin) } else { Err(DlfilterError::NoFilter(plugin.path)) }
    }

    fn handle(&self) -> Handle {
        Rc::as_ptr(&self.context).cast_mut().cast()
    }

    fn fail(&mut self, function: &'static str, status: c_int) {
        self.failure.get_or_insert_with(|| DlfilterError::Failed { path: self.path.clone(), function, status });
    }

    /// Like the other calls, it adds what the filter prints to `printed`.
    pub fn start(&mut self, printed: &mut Vec<u8>) {
        let handle = self.handle();
        // SAFETY: the arguments are those of the interface.
        let status = self.start.map_or(0, |start| unsafe { start(&raw mut self.data, handle) });
        self.capture.drain(printed);
        if status != 0 {
            self.fail("start", status);
        }
    }

    pub fn stop(&mut self, printed: &mut Vec<u8>) {
        self.context.subject.set(None);
        // SAFETY: the arguments are those of the interface.
        let status = self.stop.map_or(0, |stop| unsafe { stop(self.data, self.handle()) });
        self.capture.drain(printed);
        if status < 0 {
            self.fail("stop", status);
        }
    }

    /// Whether the sample passes the filter, and with it the options that made it `selected`.
    pub fn keeps(&mut self, session: &Session, sample: &Sample<'_>, selected: Selected, printed: &mut Vec<u8>) -> bool {
        let Some(event) = self.context.events.index_of(&sample.what) else { return true };
        let converted = self.context.events.convert(session, event, sample, &mut self.buffers);
        self.context.subject.set(Some(FilterSubject {
            task: sample.stamp.task,
            ip: sample.ip,
            addr: (converted.addr_correlates_sym != 0).then_some(sample.addr),
            length: sample.length,
            event,
            is_filtered: selected == Selected::OtherTaskOrCode,
        }));
        let keeps = self.passes("filter_event_early", self.early, &converted)
            && selected == Selected::Yes
            && self.passes("filter_event", self.late, &converted);
        self.capture.drain(printed);
        keeps
    }

    fn passes(&mut self, name: &'static str, function: Option<FilterEvent>, sample: &CSample) -> bool {
        // SAFETY: the arguments are those of the interface, and what the sample points to outlives the call.
        let status = function.map_or(0, |function| unsafe { function(self.data, sample, self.handle()) });
        if status < 0 {
            self.fail(name, status);
        }
        status == 0
    }
}
