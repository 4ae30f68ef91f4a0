//! The APIs for producer ids and transactions.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod txn_offset_commit;
mod write_txn_markers;

pub use self::add_offsets_to_txn::AddOffsetsToTxn;
pub use self::add_partitions_to_txn::AddPartitionsToTxn;
pub use self::describe_transactions::DescribeTransactions;
pub use self::end_txn::EndTxn;
pub use self::init_producer_id::InitProducerId;
pub use self::list_transactions::ListTransactions;
pub use self::txn_offset_commit::TxnOffsetCommit;
pub use self::write_txn_markers::WriteTxnMarkers;
