//! Reads a schedule's text.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use windtunnel_base::{Diagnostic, MAX_DEVICES, Picos, Result};
use windtunnel_graph::Graph;
use windtunnel_graph::ranks::{Assembler, End, Node, Step};

use super::PICOS_PER_NANO;
use super::wildcards::{self, ANY_SOURCE};

/// Names, numbers and single marks, without comments.
#[derive(Clone)]
pub struct Words<'a> {
    rest: &'a str,
    /// That of the latest word.
    line: u32,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        loop {
            let (rest, first) = (self.rest, self.rest.chars().next()?);
            let is_part = |character: char| character.is_alphanumeric() || "_-.".contains(character);
            let (length, is_word) = match first {
                _ if first == '#' || rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
                _ if rest.starts_with("/*") => (rest.find("*/").map_or(rest.len(), |end| end + 2), false),
                _ if is_part(first) => (rest.find(|character| !is_part(character)).unwrap_or(rest.len()), true),
                _ => (first.len_utf8(), !first.is_whitespace()),
            };
            self.rest = &rest[length..];
            if is_word {
                return Some(&rest[..length]);
            }
            self.line += rest[..length].bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }
}

struct Parser<'a> {
    file: &'a str,
    text: &'a str,
    words: Words<'a>,
    assembler: Assembler,
}

pub fn read(file: &str, text: &str) -> Result<Graph> {
    let mut parser = Parser { file, text, words: Words::new(text), assembler: Assembler::new(file, 0) };
    parser.expect("num_ranks")?;
    let devices = parser.number("a number of ranks", 1..=MAX_DEVICES.into())? as u32;
    (parser.assembler.graph.devices, parser.assembler.graph.eager) = (devices, true);
    let mut ranks = BTreeMap::new();
    while let Some(opener) = parser.words.clone().next() {
        parser.expect("rank")?;
        let rank = parser.rank()?;
        parser.expect("{")?;
        if ranks.insert(rank, parser.block()?).is_some() {
            return Err(parser.error(opener, format!("rank {rank} has a schedule already")));
        }
    }
    if let Some(missing) = (0..devices).find(|rank| !ranks.contains_key(rank)) {
        return Err(Diagnostic::new(format!("the schedule of rank {missing} is missing")).in_file(file));
    }
    let (mut ranks, mut assembler): (Vec<_>, _) = (ranks.into_values().collect(), parser.assembler);
    wildcards::resolve(&mut ranks, &mut assembler);
    for (rank, nodes) in (0..).zip(ranks) {
        assembler.add(rank, nodes).map_err(|error| error.about(&format!("rank {rank}")).in_file(file))?;
    }
    assembler.finish()
}

impl<'a> Parser<'a> {
    fn error(&self, word: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at_offset(self.file, self.text, word.as_ptr() as usize - self.text.as_ptr() as usize)
    }

    fn word(&mut self) -> Result<&'a str> {
        self.words.next().ok_or_else(|| self.error(self.words.rest, "the file is cut short"))
    }

    fn eat(&mut self, wanted: &str) -> bool {
        let mut ahead = self.words.clone();
        let is_there = ahead.next().is_some_and(|word| word.eq_ignore_ascii_case(wanted));
        if is_there {
            self.words = ahead;
        }
        is_there
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        let word = self.word()?;
        if word.eq_ignore_ascii_case(wanted) { Ok(()) } else { Err(self.error(word, format!("expected `{wanted}`"))) }
    }

    fn number(&mut self, what: &str, range: std::ops::RangeInclusive<i64>) -> Result<i64> {
        let word = self.word()?;
        let number = word.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.error(word, format!("expected {what}, from {} to {}", range.start(), range.end())))
    }

    fn rank(&mut self) -> Result<u32> {
        Ok(self.number("a rank", 0..=i64::from(self.assembler.graph.devices) - 1)? as u32)
    }

    fn block(&mut self) -> Result<Vec<Node<'a>>> {
        let (mut nodes, mut labels, mut links) = (Vec::new(), FxHashMap::default(), Vec::new());
        while !self.eat("}") {
            let first = self.word()?;
            if let Some(relation) = ["requires", "irequires"].into_iter().find(|relation| self.eat(relation)) {
                links.push((first, self.word()?, relation == "requires"));
                continue;
            }
            let has_label = self.eat(":");
            if has_label && labels.insert(first, nodes.len() as u32).is_some() {
                return Err(self.error(first, format!("this rank has a `{first}` already")));
            }
            let keyword = if has_label { self.word()? } else { first };
            nodes.push(self.operation(first, keyword)?);
        }
        // An operation starts when all that it requires has ended, and a wait stands for that moment.
        let mut starts = FxHashMap::default();
        let mut places = Vec::new();
        for (user, used, needs_end) in links {
            let place = |label| {
                labels.get(label).copied().ok_or_else(|| self.error(label, format!("this rank has no `{label}`")))
            };
            let (user, used) = (place(user)?, place(used)?);
            let mut new_start = || {
                nodes.push(Node::new(format!("start of {}", nodes[used as usize].name), Step::Wait, []));
                nodes.len() as u32 - 1
            };
            places.push((user, if needs_end { used } else { *starts.entry(used).or_insert_with(&mut new_start) }));
        }
        for (user, used) in places {
            nodes[user as usize].after.push(used);
            starts.get(&user).into_iter().for_each(|&start| nodes[start as usize].after.push(used));
        }
        Ok(nodes)
    }

    fn operation(&mut self, name: &'a str, keyword: &'a str) -> Result<Node<'a>> {
        let mut node = Node { line: self.words.line, ..Node::new(name, Step::Wait, []) };
        let (mut time, mut end) = (Picos::ZERO, End { peer: 0, tag: 0, bytes: 0 });
        let kind = ["calc", "send", "recv"].into_iter().find(|kind| kind.eq_ignore_ascii_case(keyword));
        let kind =
            kind.ok_or_else(|| self.error(keyword, "expected `send`, `recv`, `calc`, `requires` or `irequires`"))?;
        if kind == "calc" {
            time = Picos(PICOS_PER_NANO).times(self.number("nanoseconds", 0..=i64::MAX)? as u64);
        } else {
            let size = self.word()?;
            let bytes = size.strip_suffix(['b', 'B']).unwrap_or(size).parse();
            end.bytes = bytes.map_err(|_| self.error(size, "expected a size such as 8b"))?;
            self.eat("b");
            self.expect(if kind == "send" { "to" } else { "from" })?;
            end.peer = if kind == "recv" && self.eat("-1") { ANY_SOURCE } else { self.rank()? };
        }
        let mut cpu = 0;
        // A label of the next statement may be named like an option.
        let is_label =
            |words: &Words| words.clone().nth(1).is_some_and(|word| [":", "requires", "irequires"].contains(&word));
        while !is_label(&self.words) {
            match ["tag", "cpu", "nic"].into_iter().find(|option| self.eat(option)) {
                Some("tag") => end.tag = self.number("a tag", -i64::from(kind == "recv")..=i64::MAX)?,
                Some("cpu") => cpu = self.number("a processor", 0..=i64::MAX)?,
                Some(_) if self.number("a NIC", 0..=i64::MAX)? > 0 => {
                    self.assembler
                        .caveat("ignored-setting", "Messages take the machine's routes, whatever their `nic`.");
                }
                Some(_) => {}
                None => break,
            }
        }
        node.step = match kind {
            "send" => Step::Send(end),
            "recv" => Step::Receive(end),
            _ if time == Picos::ZERO => Step::Wait,
            _ if cpu == 0 => Step::Compute(self.assembler.timed(time)),
            _ => {
                let message = "Calculations on processors other than `cpu 0` run side by side, and count as idle time.";
                node.caveat = Some(self.assembler.caveat("rough-cost", message));
                Step::Delay(time)
            }
        };
        Ok(node)
    }
}
