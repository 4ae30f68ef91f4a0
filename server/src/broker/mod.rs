//! The shards and their connections.

use std::net::TcpListener;
use std::sync::Arc;

use crate::control::Controller;
use crate::metadata::Image;
use crate::settings::Settings;

pub struct Broker {
    _listeners: Vec<(usize, TcpListener)>,
}

#[derive(Clone)]
pub struct Publisher;

impl Broker {
    pub fn start(
        _settings: Arc<Settings>,
        _image: Arc<Image>,
        _controller: Controller,
        listeners: Vec<(usize, TcpListener)>,
    ) -> anyhow::Result<Self> {
        Ok(Self { _listeners: listeners })
    }

    pub fn publisher(&self) -> Publisher {
        Publisher
    }

    pub fn stop(self) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Publisher {
    pub async fn publish(&self, _image: Arc<Image>) {}
}
