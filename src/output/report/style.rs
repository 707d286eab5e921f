//! The words of `-g`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphForm {
    /// A tree with shares of the whole.
    Graph,
    /// A tree with shares of the parent.
    Fractal,
    Flat,
    Folded,
}

/// Which end of a chain comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Caller,
    Callee,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKey {
    Function,
    Line,
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy, Debug)]
pub struct GraphStyle {
    /// `None` prints no graphs.
    pub form: Option<GraphForm>,
    /// The least percentage that is shown.
    pub threshold: Option<f64>,
    /// The most branches of a node to show.
    pub limit: usize,
    pub order: Option<Order>,
    pub key: FrameKey,
    pub value: Value,
}

impl Default for GraphStyle {
    fn default() -> GraphStyle {
        let (form, key) = (Some(GraphForm::Graph), FrameKey::Function);
        GraphStyle { form, threshold: None, limit: usize::MAX, order: None, key, value: Value::Percent }
    }
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| format!("`{text}` is no number from 0 to 100"))
}

impl GraphStyle {
    pub fn parse(words: &str) -> Result<GraphStyle, String> {
        let mut style = GraphStyle::default();
        for word in words.split(',').map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty()) {
            let unknown = || format!("`{word}` is no form, threshold, limit, order, key or value; see --help");
            match word.as_str() {
                "none" => style.form = None,
                "graph" => style.form = Some(GraphForm::Graph),
                "fractal" => style.form = Some(GraphForm::Fractal),
                "flat" => style.form = Some(GraphForm::Flat),
                "folded" => style.form = Some(GraphForm::Folded),
                "caller" => style.order = Some(Order::Caller),
                "callee" => style.order = Some(Order::Callee),
                "function" => style.key = FrameKey::Function,
                "srcline" => style.key = FrameKey::Line,
                "address" => style.key = FrameKey::Address,
                "percent" => style.value = Value::Percent,
                "period" => style.value = Value::Period,
                "count" => style.value = Value::Count,
                "branch" => return Err("`branch` is not implemented; use --branch-history".into()),
                _ if style.threshold.is_none() && word.parse::<f64>().is_ok() => {
                    style.threshold = Some(parse_percent(&word)?)
                }
                "0" => style.limit = usize::MAX,
                _ => style.limit = word.parse().map_err(|_| unknown())?,
            }
        }
        Ok(style)
    }
}
