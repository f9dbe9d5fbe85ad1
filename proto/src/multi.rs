//! Requests that hold several operations: each behind a [`StepHeader`], and then an end marker.

use crate::request::{CreateFlags, Read, Write};
use crate::wire::records;
use crate::{Decode, Encode, Malformed, OpCode};

records! {
    /// Opens each step of a multi, and each result in its reply.
    #[derive(Copy)]
    pub struct StepHeader {
        /// Says what follows.
        pub opcode: OpCode,
        /// Marks the end of the steps.
        pub done: bool,
        /// In a reply, the step's error code.
        pub code: i32,
    }
}

impl StepHeader {
    /// Follows the last step.
    pub const END: Self = Self { opcode: OpCode::ERROR, done: true, code: -1 };

    pub fn new(opcode: OpCode, code: i32) -> Self {
        Self { opcode, done: false, code }
    }

    /// Reads steps up to the end marker. `step` sees those before its own.
    pub fn decode_all<'a, T>(
        input: &mut &'a [u8],
        step: impl Fn(OpCode, &mut &'a [u8], &[T]) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let mut steps = Vec::new();
        while let Self { opcode, done: false, .. } = Self::decode(input)? {
            steps.push(step(opcode, input, &steps)?);
        }
        Ok(steps)
    }
}

/// The steps of a transaction. Each sees the effects of those before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multi<'a>(pub Vec<Write<'a>>);

/// Reads of data and of children. Each succeeds or fails alone, and none sets a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MultiRead<'a>(pub Vec<Read<'a>>);

macro_rules! encoded_as_steps {
    ($($name:ident),*) => {$(
        impl Encode for $name<'_> {
            fn encode(&self, out: &mut Vec<u8>) {
                for step in &self.0 {
                    StepHeader::new(step.opcode(), -1).encode(out);
                    step.encode_body(out);
                }
                StepHeader::END.encode(out);
            }
        }
    )*};
}
encoded_as_steps!(Multi, MultiRead);

impl<'a> Decode<'a> for Multi<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let steps = StepHeader::decode_all(input, |opcode, input, earlier| match opcode {
            OpCode::MULTI | OpCode::CLOSE_SESSION | OpCode::CONTEND | OpCode::HAND_OFF => {
                Err(Malformed)
            }
            // ZooKeeper has no such step. It is here so that a fence can guard every write.
            OpCode::SET_ACL if !matches!(earlier, [Write::Fence(_), ..]) => Err(Malformed),
            _ => Write::decode_body(opcode, input),
        })?;
        // ZooKeeper refuses the whole request for unknown flags, not just their step.
        let known = CreateFlags::PERSISTENT..=CreateFlags::TTL_SEQUENTIAL;
        let has_unknown_flags = |step: &Write| matches!(step, Write::Create(node) | Write::Create2(node) if !known.contains(&node.flags));
        if steps.iter().any(has_unknown_flags) { Err(Malformed) } else { Ok(Self(steps)) }
    }
}

impl<'a> Decode<'a> for MultiRead<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let steps = StepHeader::decode_all(input, |opcode, input, _| match opcode {
            OpCode::GET_DATA | OpCode::GET_CHILDREN => Read::decode_body(opcode, input),
            _ => Err(Malformed),
        });
        steps.map(Self)
    }
}
