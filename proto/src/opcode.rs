//! The numbers of the operations. Those above 1000 are Paddock's own.

use crate::Extensions;
use crate::wire::newtypes;

newtypes! {
    /// The number that identifies a request's operation.
    pub struct OpCode(pub i32);
}

#[expect(missing_docs, reason = "each is described with its request in `crate::request`")]
impl OpCode {
    pub const ERROR: Self = Self(-1);
    pub const CLOSE_SESSION: Self = Self(-11);
    pub const CREATE: Self = Self(1);
    pub const DELETE: Self = Self(2);
    pub const EXISTS: Self = Self(3);
    pub const GET_DATA: Self = Self(4);
    pub const SET_DATA: Self = Self(5);
    pub const GET_ACL: Self = Self(6);
    pub const SET_ACL: Self = Self(7);
    pub const GET_CHILDREN: Self = Self(8);
    pub const SYNC: Self = Self(9);
    pub const PING: Self = Self(11);
    pub const GET_CHILDREN2: Self = Self(12);
    pub const CHECK: Self = Self(13);
    pub const MULTI: Self = Self(14);
    pub const CREATE2: Self = Self(15);
    pub const RECONFIG: Self = Self(16);
    pub const CHECK_WATCHES: Self = Self(17);
    pub const REMOVE_WATCHES: Self = Self(18);
    pub const CREATE_CONTAINER: Self = Self(19);
    pub const CREATE_TTL: Self = Self(21);
    pub const MULTI_READ: Self = Self(22);
    pub const AUTH: Self = Self(100);
    pub const SET_WATCHES: Self = Self(101);
    pub const SASL: Self = Self(102);
    pub const GET_EPHEMERALS: Self = Self(103);
    pub const GET_ALL_CHILDREN_NUMBER: Self = Self(104);
    pub const SET_WATCHES2: Self = Self(105);
    pub const ADD_WATCH: Self = Self(106);
    pub const WHO_AM_I: Self = Self(107);

    pub const NUMBERED: Self = Self(1001);
    pub const FENCE: Self = Self(1002);
    pub const CREATE_WITH_PARENTS: Self = Self(1003);
    pub const CONTEND: Self = Self(1004);
    pub const WATCH_TURN: Self = Self(1005);
    pub const CHECK_CZXID: Self = Self(1006);
    pub const HAND_OFF: Self = Self(1007);
    pub const ADD: Self = Self(1008);
    pub const GET_KIND: Self = Self(1009);
    pub const CONTEND_UNFAIR: Self = Self(1010);
    pub const DECLARE_WAIT: Self = Self(1011);
    pub const TAKE_JOB: Self = Self(1012);
    pub const CREATE_TTL_WITH_PARENTS: Self = Self(1013);
}

impl OpCode {
    /// The first version of the extensions that has this operation. A server that lacks an
    /// operation closes the connection, or answers a numbered write with a marshalling error. So a
    /// client checks before it sends.
    pub fn needs(self) -> Extensions {
        match self {
            Self::GET_KIND
            | Self::CONTEND_UNFAIR
            | Self::DECLARE_WAIT
            | Self::TAKE_JOB
            | Self::CREATE_TTL_WITH_PARENTS => Extensions::V2,
            Self(1001..) => Extensions::V1,
            _ => Extensions::NONE,
        }
    }
}
