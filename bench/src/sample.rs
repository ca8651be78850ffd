//! The file that is loaded: rows of navigation aids, repeated with new ids.

use std::path::Path;

use anyhow::Context;
use csv::StringRecord;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each tool loads into a table made from these.
pub const COLUMNS: &str = "id bigint, filename text, ident text, name text, type text, frequency_khz bigint, \
    latitude_deg double precision, longitude_deg double precision, elevation_ft bigint, iso_country text, \
    dme_frequency_khz bigint, dme_channel text, dme_latitude_deg double precision, \
    dme_longitude_deg double precision, dme_elevation_ft bigint, slaved_variation_deg double precision, \
    magnetic_variation_deg double precision, usagetype text, power text, associated_airport text";

pub struct Sample {
    pub origin: &'static str,
    rows: Vec<StringRecord>,
}

impl Sample {
    pub fn new(public_data: Option<&Path>) -> anyhow::Result<Sample> {
        let Some(folder) = public_data else {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
            return Ok(Sample {
                origin: "made-up rows",
                rows: (0..11_000).map(|_| made_up(&mut rng)).collect(),
            });
        };
        let path = folder.join("csv/large/navaids.csv");
        let file =
            csv::Reader::from_path(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Sample { origin: "navaids.csv repeated", rows: file.into_records().collect::<Result<_, _>>()? })
    }

    pub fn write(&self, path: &Path, count: u64) -> anyhow::Result<()> {
        let mut file = csv::Writer::from_path(path)?;
        file.write_record(COLUMNS.split(',').filter_map(|column| column.split_whitespace().next()))?;
        for (id, row) in (1..=count).zip(self.rows.iter().cycle()) {
            file.write_field(id.to_string())?;
            file.write_record(row.iter().skip(1))?;
        }
        Ok(file.into_inner()?.sync_all()?)
    }
}

fn made_up(rng: &mut Xoshiro256PlusPlus) -> StringRecord {
    let mut word = |length| (0..length).map(|_| rng.random_range('A'..='Z')).collect::<String>();
    let (name, ident, country, airport) = (word(10), word(3), word(2), word(4));
    let (latitude, longitude): (f64, f64) = (rng.random_range(-90.0..90.0), rng.random_range(-180.0..180.0));
    let (frequency, elevation) = (rng.random_range(190..118_000), rng.random_range(0..9000));
    let variation: f64 = rng.random_range(-30.0..30.0);
    let row = format!(
        "0,{name}_NDB_{country},{ident},{name},NDB,{frequency},{latitude},{longitude},{elevation},{country},,,,,,,\
         {variation:.3},LO,MEDIUM,{airport}"
    );
    row.split(',').collect()
}
