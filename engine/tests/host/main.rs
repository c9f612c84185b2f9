//! The engine on this machine, through real fio and the simulated controller.

mod abi;
