//! The framing of a multi and of its reply: a [`StepHeader`] before each step, and then an end
//! marker.

use crate::wire::records;
use crate::{Decode, Malformed, OpCode};

records! {
    /// The start of each step of a multi, and of each result in its reply.
    #[derive(Copy)]
    pub struct StepHeader {
        /// The operation whose body follows.
        pub opcode: OpCode,
        /// Whether this header is the end marker, and so has no body.
        pub done: bool,
        /// The step's error code in a reply, and -1 in a request.
        pub code: i32,
    }
}

impl StepHeader {
    /// The marker that follows the last step.
    pub const END: Self = Self { opcode: OpCode::ERROR, done: true, code: -1 };

    /// The header of a step in a request.
    pub fn in_request(opcode: OpCode) -> Self {
        Self { opcode, done: false, code: -1 }
    }

    /// The header of a step's result.
    pub fn in_reply(opcode: OpCode, code: i32) -> Self {
        Self { opcode, done: false, code }
    }

    /// Reads steps up to the end marker. `step` decodes one body, and is shown the earlier steps.
    pub(crate) fn decode_all<'a, T>(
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
