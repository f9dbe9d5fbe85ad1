//! The macro that turns a table of operations into an enum with its wire form.

/// Defines an enum of operations. Each line reads `Variant(Body) = OPCODE`.
macro_rules! operations {
    (
        $(#[$meta:meta])*
        pub enum $name:ident<'a> { $($(#[$doc:meta])* $variant:ident($body:ty) = $opcode:ident,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name<'a> { $($(#[$doc])* $variant($body),)* }

        impl<'a> $name<'a> {
            /// Whether `opcode` is one of these operations.
            pub fn includes(opcode: OpCode) -> bool {
                matches!(opcode, $(OpCode::$opcode)|*)
            }

            /// The opcode of this operation.
            pub fn opcode(&self) -> OpCode {
                match self { $(Self::$variant(_) => OpCode::$opcode,)* }
            }

            /// Reads the body that follows `opcode`.
            #[inline]
            pub fn decode_body(opcode: OpCode, input: &mut &'a [u8]) -> Result<Self, Malformed> {
                match opcode {
                    $(OpCode::$opcode => Decode::decode(input).map(Self::$variant),)*
                    _ => Err(Malformed),
                }
            }

            pub(crate) fn encode_body(&self, out: &mut Vec<u8>) {
                match self { $(Self::$variant(body) => body.encode(out),)* }
            }
        }

        /// Encodes the opcode and then the body, which is a request's frame without its xid.
        impl Encode for $name<'_> {
            fn encode(&self, out: &mut Vec<u8>) {
                self.opcode().encode(out);
                self.encode_body(out);
            }
        }

        impl<'a> Decode<'a> for $name<'a> {
            #[inline]
            fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
                Self::decode_body(OpCode::decode(input)?, input)
            }
        }
    };
}
pub(super) use operations;
