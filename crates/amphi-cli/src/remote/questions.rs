//! The terminal while a call runs: its progress, and the server's questions.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use amphi::{
    Error, ErrorKind, Json, Result,
    client::{Builder, Call},
    model::{Answer, Capability, Choice, Field, FieldKind, Question},
};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::terminal::{inert, note, one_line};

#[derive(Clone)]
pub struct Asker(Arc<Shared>);

struct Shared {
    bar: ProgressBar,
    /// The user has agreed to every confirmation beforehand.
    confirms: bool,
    /// Held while one question has the terminal.
    turn: Mutex<()>,
    /// The first question that there was no terminal for.
    unasked: OnceLock<String>,
}

impl Asker {
    pub fn new(confirms: bool) -> Self {
        let (turn, unasked) = Default::default();
        Self(Arc::new(Shared { bar: ProgressBar::new_spinner(), confirms, turn, unasked }))
    }

    pub fn answering(&self, builder: Builder) -> Builder {
        let asker = self.clone();
        builder.on_question([Capability::Forms, Capability::Urls], move |question| {
            let asker = asker.clone();
            let asking = tokio::task::spawn_blocking(move || asker.ask(&question));
            async { asking.await.unwrap_or(Answer::Cancel) }
        })
    }

    /// Shows the call's progress and its task on a bar.
    pub fn showing<'a, T>(&self, call: Call<'a, T>) -> Call<'a, T> {
        const STEPS: f64 = 1000.0;
        let (bar, spinner) = (self.0.bar.clone(), self.0.bar.clone());
        let style = ProgressStyle::with_template("{bar:30} {percent}% {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let call = call.on_progress(move |progress| {
            if let Some(total) = progress.total.filter(|total| *total > 0.0) {
                bar.set_style(style.clone());
                bar.set_length(STEPS as u64);
                bar.set_position((progress.done / total * STEPS) as u64);
            }
            bar.set_message(one_line(&progress.message.unwrap_or_default()));
        });
        call.on_task(move |task| {
            spinner.set_message(one_line(task.message.as_deref().unwrap_or(task.status.as_str())));
            spinner.enable_steady_tick(Duration::from_millis(100));
        })
    }

    /// Clears the bar, and fails if a question could not be asked.
    pub fn finish(&self) -> Result<()> {
        self.0.bar.finish_and_clear();
        self.0.unasked.get().map_or(Ok(()), |message| {
            let why = format!("The server asks {message:?}, and there is no terminal to answer at");
            Err(Error::new(ErrorKind::Declined, why))
        })
    }

    fn ask(&self, question: &Question) -> Answer {
        let (Question::Form { message, .. } | Question::Url { message, .. }) = question else {
            return Answer::Failed(Error::failed("The command line answers only forms and URLs"));
        };
        if let (true, Question::Form { form, .. }) = (self.0.confirms, question)
            && let [Field { name, kind: FieldKind::Boolean, required: true, .. }] = &form.fields[..]
        {
            note(&format!("{} Yes.", one_line(message)));
            return Answer::Accept(Some(Json::object([(name, amphi::json!(true).into())])));
        }
        if !io::stdin().is_terminal() {
            self.0.unasked.get_or_init(|| message.clone());
            return Answer::Failed(Error::failed("There is no terminal to answer at"));
        }
        let _turn = self.0.turn.lock();
        self.0.bar.suspend(|| {
            note(message);
            answer(question).unwrap_or(Answer::Cancel)
        })
    }
}

/// `None` at the end of the input.
fn answer(question: &Question) -> Option<Answer> {
    let agreed = |prompt| Some(flag(&read(prompt)?) == Some(true));
    let fields = match question {
        Question::Form { form, .. } => &form.fields[..],
        Question::Url { url, .. } => {
            note(&format!("To go on, open {}", one_line(url)));
            return Some(if agreed("Will you? [y/N]")? {
                Answer::Accept(None)
            } else {
                Answer::Decline
            });
        }
        _ => return None,
    };
    if fields.is_empty() && !agreed("Accept? [y/N]")? {
        return Some(Answer::Decline);
    }
    let mut filled = Vec::new();
    for field in fields {
        filled.extend(fill(field)?.map(|value| (&field.name, value)));
    }
    Some(Answer::Accept(Some(Json::object(filled))))
}

/// Asks until the value fits. An empty line is the default, or leaves out a field that may be.
fn fill(field: &Field) -> Option<Option<Json>> {
    let values =
        |choices: &[Choice]| choices.iter().map(|it| &*it.value).collect::<Vec<_>>().join(", ");
    let hint = match &field.kind {
        FieldKind::Boolean => "y/n".into(),
        FieldKind::Number { integer: true, .. } => "a whole number".into(),
        FieldKind::Number { .. } => "a number".into(),
        FieldKind::OneOf { choices, .. } => format!("one of {}", values(choices)),
        FieldKind::ManyOf { choices, .. } => format!("any of {}", values(choices)),
        _ => "text".into(),
    };
    let default =
        field.default.as_ref().map(|it| format!(" [{}]", it.as_str())).unwrap_or_default();
    field.description.as_deref().inspect(|it| note(it));
    loop {
        let line =
            read(&format!("{} ({hint}){default}:", field.title.as_ref().unwrap_or(&field.name)))?;
        if line.is_empty() && (field.default.is_some() || !field.required) {
            return Some(field.default.clone());
        }
        let value = match field.kind {
            FieldKind::Boolean => flag(&line).and_then(|it| Json::new(&it).ok()),
            FieldKind::Number { .. } => line.parse().ok(),
            FieldKind::ManyOf { .. } => {
                let picked = line.split(',').map(str::trim).filter(|it| !it.is_empty());
                Some(Json::array(picked.map(Json::string)))
            }
            _ => Some(Json::string(&line)),
        };
        match value.filter(|value| field.kind.admits(value) == Some(true)) {
            Some(value) => return Some(Some(value)),
            None => note("That does not fit. Ctrl-D cancels."),
        }
    }
}

fn flag(line: &str) -> Option<bool> {
    match &*line.to_lowercase() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn read(prompt: &str) -> Option<String> {
    write!(io::stderr(), "{} ", inert(prompt)).ok()?;
    let mut line = String::new();
    (io::stdin().read_line(&mut line).ok()? > 0).then(|| line.trim().into())
}
